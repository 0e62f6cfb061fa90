"""Detects word substitutions that reverse the meaning of a clause."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import product

from serve_app.text.language.sentences import HAN

# Synsets are separated by "|" or a newline. Replacing a listed word with anything outside its
# synset reverses the meaning, so only one side of a change has to be listed.
_SYNONYM_SETS = """
    accept acceptance approve approval consent 接受 批准 | reject rejection refuse decline deny 拒收
    grant confer 授予 | withhold withheld | revoke withdraw rescind cancel 撤销 撤回 取消
    allow permit authorize authorise 准许 | prohibit forbid bar ban prevent restrict 限制
    include inclusive 包括 包含 含 | exclude exclusive exclusion 排除 独家 独占 排他
    increase raise 增加 提高 上调 | decrease reduce lower 减少 降低 下调 | deduct subtract 扣除
    before prior preceding 之前 以前 事先 事前 | after subsequent 之后 以后 事后 | until till
    earlier earliest sooner | later latest | longer longest extend 延长 | shorter shorten 缩短
    more greater higher highest exceed excess 超过 超出 高于 多于
    less lesser fewer lowest 低于 少于
    maximum cap 最高 最多 至多 上限 | minimum 最低 最少 至少 下限 | limited | gross | net
    begin start commence 开始 生效 | terminate expire cease 终止 解除 失效 届满 | suspend 中止 暂停
    renew 续签 续期 | survive continue 继续 | valid 有效 | void | conform 合格 | breach violate 违反
    buy bought purchase 购买 采购 | sell sold sale 出售 销售 | lend lent | borrow | lease rent 租赁
    retain keep kept store 保留 保管 | destroy delete erase 销毁 删除 | return refund 返还 退还 退回
    disclose reveal 披露 公开 | confidential secret 保密 | forfeit 没收 | free 免费 | 定金 | 订金
    joint 连带 共同 | several 按份 | sole unilateral 单方 单独 | mutual | or 或
    written writing 书面 | oral verbal 口头 | express 明示 | implied 默示 | automatic 自动
    perpetual permanent 永久 | temporary 临时 | best | reasonable 合理 | material substantial 重大
    wilful willful intentional deliberate 故意 | negligent negligence 过失 | direct 直接 | 间接
    notwithstanding despite regardless | arbitration arbitrate 仲裁 | court litigation 诉讼 法院
    advance 预付 | arrears | partial 部分 | fail failure | 有偿 | 有限
"""
# These words have many other uses, so they are antonyms only when one replaces the other.
_ANTONYMS = """
    to/from by/to above/below over/under within/outside inside/outside with/against for/against
    all/some all/part any/all whole/part full/part first/last next/previous pay/receive
    paid/received send/receive give/receive add/remove true/false same/different public/private
    high/low early/late open/close win/lose gain/loss profit/loss credit/debit domestic/foreign
    fixed/variable fixed/floating simple/compound new/used on/off in/out up/down
    前/后 前/後 先/后 上/下 内/外 高/低 多/少 大/小 长/短 早/晚 早/迟 增/减 加/减 升/降 涨/跌 买/卖
    购/售 购/销 收/付 收/支 收/发 借/贷 借/还 进/出 入/出 盈/亏 起/止 始/终 胜/败 真/假 新/旧 存/取
    原/被 主/从 正/副 公/私 单/复 开/关 得/失 对/错 对/由 向/由 向/从
"""
# Affix pairs that form antonyms: "export" and "import", "payer" and "payee".
_PREFIXES = """
    /in /im /dis /mis /de /anti /counter /sub in/ex im/ex in/de in/out en/de en/dis inter/intra
    over/under up/down pre/post max/min
"""
_SUFFIXES = "or/ee er/ee ful/less /less"
_MIN_STEM_LENGTH = 3
_INFLECTION = re.compile(r"(?<=[a-z]{3})(?:es|(?<!s)s|ed|ing|e?ly|e)$")


def _stem_word(word: str) -> str:
    return _INFLECTION.sub("", word)


def _parse_symmetric_pairs(pairs: str) -> list[tuple[str, str]]:
    forward_pairs = [pair.partition("/")[::2] for pair in pairs.split()]
    return [*forward_pairs, *((second, first) for first, second in forward_pairs)]


_SYNSET_BY_STEM = {
    _stem_word(word): synset_id
    for synset_id, words in enumerate(re.split(r"[|\n]", _SYNONYM_SETS))
    for word in words.split()
}
_ANTONYM_PAIRS = {
    (_stem_word(first), _stem_word(second)) for first, second in _parse_symmetric_pairs(_ANTONYMS)
}
_ANTONYM_STEMS = {first for first, _ in _ANTONYM_PAIRS}
_PREFIX_PAIRS, _SUFFIX_PAIRS = _parse_symmetric_pairs(_PREFIXES), _parse_symmetric_pairs(_SUFFIXES)
CHINESE_SYNSET_WORDS = [word for word in _SYNSET_BY_STEM if not word.isascii()]


def is_meaning_reversed(removed_keys: list[str], added_keys: list[str]) -> bool:
    """Both arguments are the `DiffToken.key` values of one hunk."""
    if _count_synsets(removed_keys) != _count_synsets(added_keys):
        return True
    old_morphemes, new_morphemes = _extract_morphemes(removed_keys), _extract_morphemes(added_keys)
    old_morphemes, new_morphemes = old_morphemes - new_morphemes, new_morphemes - old_morphemes
    if not _ANTONYM_PAIRS.isdisjoint(
        product(old_morphemes & _ANTONYM_STEMS, new_morphemes & _ANTONYM_STEMS)
    ):
        return True
    antonyms = (
        antonym
        for word in removed_keys
        if word.isascii()
        for antonym in _generate_affix_antonyms(word)
    )
    return not new_morphemes.isdisjoint(map(_stem_word, antonyms))


def _count_synsets(words: list[str]) -> Counter[int]:
    return Counter(
        _SYNSET_BY_STEM[stem] for stem in map(_stem_word, words) if stem in _SYNSET_BY_STEM
    )


def _extract_morphemes(words: list[str]) -> set[str]:
    """Splits Chinese words into characters, since antonyms usually differ in only one."""
    return {morpheme for word in words for morpheme in HAN.findall(word) or [_stem_word(word)]}


def _generate_affix_antonyms(word: str) -> Iterator[str]:
    for affix, opposite_affix in _PREFIX_PAIRS:
        if word.startswith(affix) and len(word) - len(affix) >= _MIN_STEM_LENGTH:
            yield opposite_affix + word.removeprefix(affix)
    word = word.removesuffix("s") if not word.endswith("ss") else word
    for affix, opposite_affix in _SUFFIX_PAIRS:
        if word.endswith(affix) and len(word) - len(affix) >= _MIN_STEM_LENGTH:
            yield word.removesuffix(affix) + opposite_affix

"""Word lists for the token kinds whose change is always substantive."""

import re
from enum import Enum, auto


class TokenKind(Enum):
    WORD = auto()
    PUNCTUATION = auto()
    NUMBER = auto()
    # Substantive only near a number.
    UNIT = auto()
    DATE = auto()
    PARTY = auto()
    NEGATION = auto()
    OBLIGATION = auto()
    CITATION = auto()
    # The "|" between two table cells.
    CELL = auto()


_WORDS_BY_KIND = {
    TokenKind.NUMBER: """
        zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
        fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty
        ninety hundred thousand million billion trillion half quarter dozen once twice double triple
        first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth
        thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth
        thirtieth minus plus dollar euro pound yen yuan franc rupee cent sterling
        usd eur gbp cny rmb jpy hkd cad aud chf sgd inr nzd mxn brl rub krw twd thb myr idr php vnd
        zar sek nok dkk pln czk huf aed sar ils peso ruble rouble baht ringgit dirham krona krone
        卢布 泰铢 卢比 韩元 澳元 加元 新元 法郎 比索 林吉特 越南盾 里拉 克朗 迪拉姆 澳门元
        人民币 人民幣 美元 美金 欧元 歐元 英镑 日元 港元 港币 港幣 台币 百分之 千分之 万分之
        分之 半数 过半 双倍
    """,
    TokenKind.UNIT: """
        minute hour day week month year annum business calendar working mile foot feet inch meter
        metre kilometer kilometre gram kilogram ton tonne liter litre gallon square cubic basis
        point k m bn mm cm km g kg mg lb oz ml kb mb gb tb kw mw kwh mwh us hk net gross
        least most more less fewer greater within before after prior above below over under
        minimum maximum exceed up exactly precisely approximately about around roughly only
        元 角 分 年 月 日 天 周 时 秒 小时 分钟 工作日 自然日 季度 倍 成 折 吨 克 千克 公斤 斤 米
        公里 平方 立方 升 股 负 以上 以下 以内 内 前 后 至少 至多 最多 最少 最高 最低 超过 高于 低于
        少于 多于 左右 大约 恰好 上限 下限 至
    """,
    TokenKind.DATE: """
        january february march april june july august september october november december
        jan feb mar apr jun jul aug sep sept oct nov dec
        monday tuesday wednesday thursday friday saturday sunday
        hourly daily weekly monthly quarterly annual annually yearly
        每日 每天 每周 每月 每季度 每年 当日 次日 当月 次月 当年 次年 上午 下午
        年初 年中 年末 年底 月初 月中 月末 月底 季初 季末 期初 期末 上旬 中旬 下旬 周末
    """,
    TokenKind.PARTY: """
        buyer seller purchaser vendor supplier customer client provider contractor subcontractor
        licensor licensee lessor lessee landlord tenant lender borrower guarantor creditor debtor
        employer employee company distributor reseller manufacturer consultant agent discloser
        recipient disclosing receiving assignor assignee franchisor franchisee insurer insured
        owner affiliate either both you your we our
        甲方 乙方 丙方 丁方 双方 雙方 各方 一方 对方 第三方 第三人 买方 卖方 買方 賣方 供方 需方
        买受人 出卖人 出租人 承租人 出租方 承租方 发包人 承包人 发包方 承包方 委托人 受托人 委托方
        受托方 贷款人 借款人 保证人 债权人 债务人 转让方 受让方 转让人 受让人 许可方 被许可方
        披露方 接收方 供应商 客户 用人单位 劳动者 股东 股东会 董事 董事会 监事 监事会 经理
        甲 乙 丙 丁 捐赠人 受益人 经营者 消费者
    """,
    TokenKind.NEGATION: """
        not no never none neither nor nothing non cannot without unless except excluding
        不 未 无 無 非 没 沒 否 勿 免 除外
    """,
    TokenKind.OBLIGATION: """
        shall must may will should can might required obliged obligated entitled permitted
        prohibited forbidden allowed optional mandatory undertake
        liable responsible exempt exempted bound waive waived indemnify
        应当 應當 应该 应 應 必须 必須 须 須 需 可以 可 得 有权 有權 义务 義務 禁止 严禁 允许
        同意 拒绝
    """,
    # Compounds that contain a character listed above, but with another meaning.
    TokenKind.WORD: """
        一般 一切 一致 一并 一经 一旦 一律 一定 统一 同一 唯一 进一步 之一 万一 十分 零售 参与 参加
        大陆 陆续 队伍 不动产 未来 无论 非常 相应 供应 适应 对应 响应 许可 认可 可能 取得 获得 所得
        避免 任免 需求 部分 内容
    """,
}
KIND_BY_WORD = {word: kind for kind, words in _WORDS_BY_KIND.items() for word in words.split()}
# These express an obligation when followed by "to".
OBLIGATION_VERBS = frozenset(("has", "have", "need", "needs", "ought", "agree", "agrees"))
SURNAMES = (
    "王李张刘陈杨黄赵吴周徐孙马朱胡郭何林罗郑梁谢宋唐许韩冯邓曹彭曾肖田董袁潘蒋蔡余杜叶程苏魏吕"
    "沈姚卢姜崔钟谭汪范廖贾夏韦邹孟熊秦邱江尹薛闫段雷侯龙史陶黎贺顾毛郝龚邵钱戴莫孔汤張劉陳楊黃"
)
# Words with a negative affix. "in" and "im" count only with an "-able" or "-ible" suffix.
NEGATED_WORD = re.compile(
    r"\w+n't|(?:un(?!der|til|i[fqotv])|non(?!eth)|irr|ill[ei])[a-z]{3,}|i[nm][a-z]{3,}[ai]bl[ey]"
)

"""Clause patterns for Chinese contracts, written in simplified characters."""

import re

from serve_app.config.clause_types.patterns import ClausePatterns

_SCRIPT_VARIANTS = """
万萬 与與 业業 严嚴 为為 义義 书書 买買 争爭 于於 亿億 仅僅 从從 价價 优優 会會 传傳
体體 余餘 佣傭 偿償 关關 内內 册冊 决決 况況 准準 减減 则則 删刪 办辦 务務 动動 劳勞
协協 单單 卖賣 叁叄 双雙 发發 变變 台臺 号號 后後 响響 国國 块塊 处處 对對 将將 尽盡
届屆 属屬 币幣 师師 带帶 应應 开開 归歸 当當 总總 惩懲 户戶 托託 执執 护護 报報 担擔
拨撥 损損 据據 揽攬 无無 时時 机機 权權 条條 毁毀 汇匯 没沒 泄洩 润潤 滞滯 满滿 点點
电電 码碼 确確 称稱 税稅 签簽 简簡 系繫係 纠糾 约約 纳納 纷紛 终終 结結 给給 络絡 统統
续續 编編 缴繳 网網 罚罰 联聯 营營 规規 视視 计計 订訂 让讓 议議 讯訊 许許 讼訟 证證
诉訴 话話 语語 误誤 请請 诺諾 调調 负負 责責 账帳賬 货貨 质質 购購 贰貳 贷貸 费費 赁賃
资資 赔賠 转轉 辖轄 达達 过過 运運 还還 违違 连連 迟遲 适適 递遞 邮郵 采採 释釋 银銀
销銷 长長 间間 陆陸 随隨 项項 顺順 须須 预預 额額
"""
_TRADITIONAL_BY_SIMPLIFIED = {pair[0]: pair[1:] for pair in _SCRIPT_VARIANTS.split()}


def add_traditional_variants(pattern: str) -> str:
    def expand_match(match: re.Match[str]) -> str:
        variants = "".join(_TRADITIONAL_BY_SIMPLIFIED.get(character, "") for character in match[0])
        return f"[{match[0].strip('[]')}{variants}]" if variants else match[0]

    return re.sub(r"\[[^\]]*\]|.", expand_match, pattern)


def convert_to_traditional(word: str) -> str:
    return "".join(_TRADITIONAL_BY_SIMPLIFIED.get(character, character)[0] for character in word)


# Any text up to the next comma, and any text up to the end of the sentence.
_IN_PHRASE = "[^。；，]*"
_IN_SENTENCE = "[^。；]*"
_CONTRACT = "(?:合同|协议|合约|契约)"
_MUST = "(?:应|须|必须|同意|承诺)"
_PAY = "(?:支付|付款|付清|结清|缴纳|缴付|交纳|给付|汇入|汇至|预付|拨付)"
_PRICE = (
    "(?:[价货尾余付度程]款|款项|费|报酬|酬金|[租定订押佣本]金|保证金|质保金|[总单]价|价[格金]"
    "|金额|对价|工资|利息|元)"
)
_AMOUNT = "(?:人民币|新台币|港币|美[元金]|[¥￥$]|[0-9][0-9,.]* ?[万亿元]|[壹贰叁肆伍陆柒捌玖拾])"
_PERCENT = "(?:[0-9] ?[%％]|百分之|比例)"
_PENALTY = "(?:违约金|滞纳金|赔偿金|罚[款金息])"
_CONFIDENTIAL = "(?:保密(?:信息|资讯|资料|内容)|秘密|机密)"
_TERMINATE = "(?:解除|终止)"
_ROLE = (
    "(?:[甲乙丙丁买卖供需] ?方|(?:出租|承租|委托|受托|发包|承包|分包|出借|借款|贷款|出卖|买受|转让"
    "|受让|被?许可|保证|担保|抵押|采购|供[货应]|定作|承揽|托运|承运|披露|接收)[方人商]"
    "|用人单位|劳动者|立(?:合同|合约|契约|协议)书?人)"
)

# A heading, a dot leader and a page number.
TABLE_OF_CONTENTS = "第[^ ]{1,6}[条章][^。，]*(?:…{2}|[.·]{6}) ?[0-9]"

PARTIES = ClausePatterns(
    patterns=(
        rf"(?:^| ){_ROLE} ?(?:[（(][^）)]*[）)])?(?:名称|姓名)? ?[:：] ?[^ _＿（(]",
        rf"本{_CONTRACT}{_IN_PHRASE}由.*(?:[与和及]|[双各]方).*(?:签[订署]|订立)",
        '[（(](?:以下简称|以下称|下称)为?[ :：“"「]*[甲乙丙丁]方',
    ),
    weak_patterns=("(?:法定代表人|统一社会信用代码|统一编号|身份证号码?|注册地址|住所地?) ?[:：]",),
    heading_pattern=f"^{_CONTRACT}?(?:当事人|[双各]方|主体)$",
    keywords="公司, 地址, 住所, 代表, 电话, 联系, 姓名, 名称",
)

PAYMENT = ClausePatterns(
    patterns=(
        f"(?:[应须前后]|内，?|一次性|按[月季年]|分期){_IN_PHRASE}{_PAY}{_IN_PHRASE}{_PRICE}",
        f"{_PAY}{_IN_PHRASE}(?:[0-9] ?[%％]|百分之|[0-9万]元)|[首尾余]款{_IN_PHRASE}{_PAY}",
        "(?:总费用|总价款?|总金?额|价款)(?:人民币|[¥￥]|[0-9][0-9,.]* ?[万亿元])",
        f"(?:[应须前后内]){_IN_PHRASE}将{_IN_PHRASE}{_PRICE}{_IN_PHRASE}(?:{_PAY}[给至到予]|汇[入至])",
        f"{_PRICE}{_IN_PHRASE}(?:[为：]|共?计) ?(?:税[前后])?(?:每|{_AMOUNT})",
        f"(?:租金|费|报酬|工资|单价)每[^。；，]{{1,6}}{_AMOUNT}",
        f"(?:销售额|营业额|收入|收益|利润){_IN_SENTENCE}{_PERCENT}{_IN_SENTENCE}(?:分成|分配|返利|提成|佣金|使用费|许可费|支付)",
        f"(?:分成|提成|佣金|使用费|许可费){_IN_PHRASE}[为按]{_IN_PHRASE}{_PERCENT}",
    ),
    weak_patterns=(
        f"(?:[应须于按内]){_IN_PHRASE}(?:支付|付款|付清|结清|给付|汇入|汇至|结算)",
        f"(?:付款|支付|结算)(?:方式|期限|时间|条件)[为：:]|(?:开具|开立|提供){_IN_PHRASE}发票",
        "(?:收款账[户号]|开户(?:银行|行)|银行账号) ?(?:为|如下|[:：])",
        f"(?:价格|[总单]价|价款|费用|租金){_IN_PHRASE}(?:已?包[含括]{_IN_SENTENCE}[税费]|含税|不[予作得再]调整|递增|上调)",
        f"(?:押金|保证金|质保金){_IN_SENTENCE}(?:退还|返还)|(?:退还|返还){_IN_PHRASE}(?:押金|保证金|质保金)",
        f"(?:借款|贷款|年|月)利率{_IN_PHRASE}{_PERCENT}",
    ),
    heading_pattern="付款|支付|[价货]款|结算|报酬|租金|价格|价金|费用$|合同(?:金额|总价)|分成|收益分配",
    keywords="付, 款, 费, 价, 金, 元, 票, 税, 账, 结算, 酬, 分成, ％",
    exclusions=(
        # A payment for a breach is a liability clause.
        f"{_PAY}{_IN_SENTENCE}(?:违约金|赔偿金|滞纳金)",
        "^[^元款]*支付(?:接口|系统|平台|功能|模块|网关|令)[^元款]*$|支付(?:工作|情况)",
    ),
)

LIABILITY = ClausePatterns(
    patterns=(
        f"(?:{_PAY}|承担|偿付|[加计]收|收取|扣除|处以|计[算付]){_IN_SENTENCE}{_PENALTY}",
        f"{_PENALTY}{_IN_PHRASE}(?:[为按]{_IN_PHRASE}(?:{_AMOUNT}|{_PERCENT}|[千万]分之)|不足以)|作为违约金",
        f"(?:逾期|延误|迟延|延迟|违反|违约){_IN_SENTENCE}(?:扣款|扣罚|扣减|罚款)",
        f"(?:违约金|赔偿){_IN_SENTENCE}(?:不[得应]?超过|为限|上限|限于)",
        f"责任(?:{_IN_PHRASE}(?:不[得应]?超过|上限|限额)|{_IN_SENTENCE}为限)",
        f"(?:承担|负){_IN_PHRASE}(?:违约|赔偿|连带)责任",
        f"(?:[应须由]|负责){_IN_PHRASE}赔偿|双倍返还",
        f"(?:定金|保证金|押金){_IN_PHRASE}不予?[退返]还|(?:没收|无权{_IN_PHRASE}[退返]还){_IN_PHRASE}(?:定金|保证金)",
        f"(?:不|无需|无须){_IN_PHRASE}(?:间接|附带|惩罚性|可得利益|预期利[益润]){_IN_PHRASE}(?:损[失害]|赔偿)",
        f"(?:间接|附带|惩罚性){_IN_SENTENCE}损[失害]{_IN_SENTENCE}(?:不承担|不负|不予赔偿)",
    ),
    weak_patterns=(
        f"(?:不|无需|无须)(?:承担|负){_IN_PHRASE}责任|免除{_IN_PHRASE}责任|免责|(?:要求|请求){_IN_PHRASE}赔偿",
        f"(?:损失|损害|责任|后果){_IN_SENTENCE}由{_IN_PHRASE}(?:承担|负责|负担)|承担{_IN_PHRASE}(?:损失|[一全法][切部律]责任)",
        f"有权{_IN_PHRASE}(?:追偿|索赔)|免受{_IN_PHRASE}(?:损[失害]|索赔)|损失{_IN_PHRASE}包括{_IN_SENTENCE}律师费",
    ),
    heading_pattern="违约|赔偿|责任限[制额]|免责|罚则",
    keywords="违, 赔, 偿, 责, 损, 罚, 逾期",
)

JURISDICTION = ClausePatterns(
    patterns=(
        f"(?:适用|受|[依根]据|[依按]照|依){_IN_PHRASE}法[律规]?{_IN_PHRASE}(?:管辖|解释)",
        f"{_CONTRACT}{_IN_PHRASE}受{_IN_PHRASE}法律{_IN_PHRASE}(?:保护|约束)",
        f"未尽事宜{_IN_SENTENCE}(?:民法典?|合同法|法律){_IN_PHRASE}(?:执行|处理|办理)",
        f"(?:{_CONTRACT}|争议){_IN_SENTENCE}适用{_IN_PHRASE}(?:法律|[国港]法)|准据法",
    ),
    weak_patterns=(
        "(?:争议|纠纷|争端|涉讼).*(?:协商|调解|仲裁|诉讼|起诉|法院)",
        f"法院{_IN_PHRASE}(?:管辖|起诉|诉讼)|管辖法院|(?:提交|提请|申请){_IN_PHRASE}仲裁",
        f"仲裁(?:裁决|地点?[为在]|语言|庭由|费{_IN_PHRASE}由)|(?:诉讼|仲裁|争议解决)期间",
    ),
    heading_pattern="争议|纠纷|管辖|仲裁|法律适用|适用法律|准据法",
    keywords="争, 纠纷, 仲裁, 裁决, 法院, 诉, 法律, 协商, 管辖",
)

TERMINATION = ClausePatterns(
    patterns=(
        f"(?:租赁|合作|服务|履行|许可|委托|代理|承包|借款|授权|租)期[限间]?[为自从：共]{_IN_SENTENCE}[年月]",
        f"(?:有权|可以?|得){_IN_PHRASE}{_TERMINATE}{_IN_PHRASE}(?:{_CONTRACT}|合作)",
        f"(?:有权|可以?)(?:单方面?|随时|提前|立即)+{_TERMINATE}",
        f"{_CONTRACT}{_IN_PHRASE}(?:有效期限?[^内限]|期限[^内]|期间?[自为]){_IN_SENTENCE}[年月止]",
        f"{_CONTRACT}{_IN_PHRASE}生效，(?:有效期|至{_IN_PHRASE}[止满])",
        f"自动(?:续[期约展签]|延[长续]|顺延|展期|{_TERMINATE})|优先(?:续[约租签]|承租)",
        f"(?:期满|届满|到期){_IN_SENTENCE}(?:续[约签租期订]|顺延)|续[约签租]{_IN_SENTENCE}(?:期满|届满|到期)",
        f"本{_CONTRACT}{_IN_PHRASE}(?:即行|即告|自行|随之|可以?(?:变更或)?){_TERMINATE}",
        f"本{_CONTRACT}{_TERMINATE}[：:。]|(?:有权|可以?|得)解约",
    ),
    weak_patterns=(
        f"{_CONTRACT}(?:被|提前|即|的)?(?:{_TERMINATE}|期满|届满|到期)(?:[后时的。或，]|之日|不影响)",
        f"{_TERMINATE}本{_CONTRACT}|(?:提前|擅自|单方面?){_TERMINATE}{_CONTRACT}|(?:租赁期|租期)届?满",
    ),
    heading_pattern=f"终止(?:$|[^确上])|解除|有效期|续[约签租期]|(?:{_CONTRACT}|租赁|合作|服务)期[限间]?$",
    keywords="终止, 解除, 解约, 期限, 期满, 届满, 到期, 续约, 续签, 续租, 生效, 有效, 情形",
    exclusions=("^(?:[^，。]{0,12} )?保密(?:期限|义务)",),
)

CONFIDENTIALITY = ClausePatterns(
    patterns=(
        f"(?:负有?|承担|履行){_IN_PHRASE}保密之?(?:义务|责任)|(?:{_MUST}|予以|严格){_IN_PHRASE}保密",
        f"不得{_IN_PHRASE}(?:[泄洩][露漏]|透露)|保守{_IN_PHRASE}[秘机]密|[仅只]{_IN_PHRASE}使用{_CONFIDENTIAL}",
        f"{_CONFIDENTIAL}.*不得{_IN_PHRASE}(?:披露|公开|提供|用于)|不得{_IN_PHRASE}(?:披露|公开|使用).*{_CONFIDENTIAL}",
        f"不得{_IN_PHRASE}(?:第三[方人]{_IN_PHRASE}(?:披露|公开)|(?:信息|资料){_IN_PHRASE}第三[方人])",
    ),
    weak_patterns=(
        rf"{_CONFIDENTIAL}[”」\"]?(?:是指|系指|指|包括|不包括)|不属于{_CONFIDENTIAL}",
        f"保密(?:期限?|义务|条款){_IN_SENTENCE}(?:为|有效|年|不适用|不因)",
        f"(?:返还|归还|销毁|删除){_IN_SENTENCE}{_CONFIDENTIAL}|{_CONFIDENTIAL}{_IN_SENTENCE}(?:返还|归还|销毁|删除)",
    ),
    heading_pattern="保密(?:$|[^协合])|商业秘密",
    keywords="密, 披露, 泄, 信息, 资料, 资讯, 公开",
)

NOTICES = ClausePatterns(
    patterns=(
        f"视为{_IN_PHRASE}(?:送达|收到|收悉)|送达地址|[为即]送达(?:之?日|时间)",
        f"通知{_IN_PHRASE}[应须均]{_IN_SENTENCE}(?:书面|发送|邮寄|送达|快递|电子邮件)",
    ),
    weak_patterns=(
        f"(?:地址|联[系络](?:方式|人)){_IN_SENTENCE}[变更][更改动]{_IN_SENTENCE}(?:通|告)知",
        f"变更{_IN_SENTENCE}(?:地址|联[系络](?:方式|人)){_IN_SENTENCE}(?:通|告)知",
    ),
    heading_pattern="^通知|送达|通知$|^联系方式$",
    keywords="通知, 送达, 地址, 联系, 联络, 电话, 邮, 传真, 收件, 签收",
)

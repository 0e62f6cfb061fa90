"""Typical contract clauses by span type, written and labelled by a model."""

# Clauses that state the main provision of their type.
STRONG_MATCH_CLAUSES = {
    "jurisdiction": [
        "This Agreement shall be governed in all respects by the internal laws of Delaware.",
        "The validity and performance hereof are controlled by the laws of the State of Texas.",
        "This Agreement shall be construed and enforced as a contract under the laws of Ontario.",
        "New York law shall govern all matters arising out of this Agreement.",
        "THIS AGREEMENT WILL BE GOVERNED BY CALIFORNIA LAW.",
        "This Agreement is subject to and shall be construed in accordance with English law.",
        "This Agreement and all claims relating to it shall be decided under the laws of the "
        "State of Utah.",
        "The construction of this Agreement shall be determined in accordance with the laws of "
        "Japan.",
        "Governing law: England and Wales.",
        "This Agreement is made in, and shall be governed by the substantive law of, Ohio.",
        "The parties agree that Florida law applies.",
        "本合同的签订、履行及争议解决均适用中国法律。",
        "本協議以中華民國法律為準據法。",
        "本协议按照新加坡法律解释。",
        "本合同受中华人民共和国法律保护。",
        "本协议未尽事宜，依照《中华人民共和国民法典》的规定执行。",
    ],
    "termination": [
        "This Agreement shall have an initial term of five (5) years.",
        "This Agreement shall become effective on signature and shall terminate on June 30, 2030.",
        "The initial term shall be three (3) years from the Effective Date.",
        "The Term of this Agreement commences on the Effective Date and ends on its third "
        "anniversary.",
        "This Agreement is effective as of January 1, 2025 and continues for twelve months.",
        "This Agreement shall terminate five (5) years after the Effective Date.",
        "The appointment shall be for a period of two years commencing on the Effective Date.",
        "Thereafter, this Agreement shall renew for one (1) year periods unless either party "
        "objects.",
        "Licensee shall have the option to renew for two additional terms of five years each.",
        "Either party may give notice at least sixty days before the end of the then-current term"
        " that it does not wish to renew.",
        "Customer may terminate this Agreement at any time upon ninety (90) days' prior written "
        "notice to Supplier.",
        "This Agreement may be terminated by either party with or without cause.",
        "Either party may, at any time, terminate this Agreement by giving the other party six "
        "months' notice in writing.",
        "Either party may terminate this Agreement by giving written notice to the other at least"
        " thirty (30) days in advance.",
        "Upon termination, Distributor may sell its remaining inventory for six months.",
        "Upon the expiration or earlier termination of this Agreement, Supplier shall, at Buyer's"
        " request, repurchase all unsold Products.",
        "Orders accepted before termination of this Agreement shall be filled notwithstanding "
        "such termination.",
        "Subject to earlier termination as provided below, this Agreement is for a term of ten "
        "(10) years.",
        "This Agreement shall be in effect for a period of one year from the date hereof.",
        "The Agreement will come into force on the Effective Date and, subject to clause 14, will"
        " remain in force for 5 years.",
        "This Agreement, unless terminated as provided herein, shall expire on December 31, 2027.",
        "The term of the license granted herein shall be for twenty years.",
        '"Initial Term" shall mean the three-year period beginning on the Launch Date.',
        "This Agreement will remain in effect until terminated by either party.",
        "The parties may extend this Agreement by mutual written consent.",
        "At the end of the Initial Term, this Agreement will be automatically renewed for one "
        "year.",
        "Company may terminate this Agreement for any reason upon sixty (60) days written notice.",
        "This Agreement may be terminated at any time, without the payment of any penalty, by "
        "either party on 60 days written notice.",
        "Either party shall have the right to terminate this Agreement at any time for any reason"
        " by giving thirty days notice.",
        "Buyer may terminate any Statement of Work at its convenience.",
        "Following termination, Vendor shall provide reasonable assistance to migrate the data.",
        "For six months after the expiration of this Agreement, Licensee may continue to sell "
        "Licensed Products on hand.",
        "Within thirty (30) days after termination of this Agreement, Distributor shall deliver "
        "all customer lists to Company.",
        "If this Agreement is terminated by Buyer, Buyer shall purchase all finished goods and "
        "work in process.",
        "Termination of this Agreement shall not relieve Supplier of its obligation to complete "
        "accepted orders.",
        "本协议自双方签字盖章之日起生效，有效期两年。",
        "甲方逾期付款超过三十日的，乙方有权单方解除合同。",
        "合同期满，乙方要求续租的，应提前三个月书面提出。",
        "有下列情形之一的，本合同终止：",
        "任何一方提前三十日书面通知对方，即可终止合作。",
        "本合約期間自民國114年1月1日起至115年12月31日止。",
        "本合同为固定期限劳动合同，自2025年1月1日起至2027年12月31日止。",
        "如乙方连续两个月未完成销售任务，甲方可提前解除本协议。",
        "本协议到期后，如双方无异议则顺延一年。",
        "不可抗力持续超过六十日的，任何一方均有权终止本合同。",
        "合同期限：三年。",
        "经甲乙双方协商一致，本合同可以变更或解除。",
    ],
    "liability": [
        "Supplier's aggregate liability under this Agreement is limited to $100,000.",
        "Neither party shall have liability for any special or consequential damages.",
        "Licensor will not, under any circumstances, be responsible for lost profits.",
        "In no event shall damages exceed the amounts paid in the prior twelve months.",
        "Repair or replacement is Buyer's sole and exclusive remedy.",
        "No action may be brought more than one (1) year after the cause of action accrues.",
        "The foregoing limitations shall not apply to breaches of Section 9.",
        "Nothing in this Agreement excludes liability for death or personal injury.",
        "Customer shall pay an early termination fee equal to three months' charges.",
        "Seller's obligation under this warranty is limited to repair or replacement.",
        "THE TOTAL LIABILITY OF COMPANY WILL IN NO EVENT EXCEED THE FEES PAID.",
        "Company shall not be liable for any amount in excess of the purchase price.",
        "Each party waives any right to recover punitive damages.",
        "The remedies in this Section are exclusive.",
        "Any claim must be commenced within two years after the date it arises.",
        "Except for indemnification obligations, neither party's liability shall exceed "
        "$1,000,000.",
        "The limitations in this Section 10 do not apply to gross negligence.",
        "If delivery is late, Seller shall credit Buyer 1% of the price per week as a late "
        "delivery penalty.",
        "每迟延一日，按合同总额的万分之五计算违约金。",
        "任何一方均不对另一方的间接损失承担责任。",
        "甲方违约的，无权要求返还定金。",
        "乙方應按日給付契約價金千分之一之懲罰性違約金。",
        "给甲方造成损失的，由乙方全额赔偿。",
        "乙方未按期完工的，每延误一天扣款500元。",
        "违约方应向守约方支付合同总额20%的违约金。",
        "乙方累计赔偿责任最高不超过合同总价。",
        "如因产品质量问题造成甲方损失，乙方须予以赔偿。",
        "逾期还款的，按约定利率上浮50%计收罚息。",
    ],
    "payment": [
        "Licensee shall pay a royalty of five percent (5%) of Net Sales.",
        "Company will pay Agent fifteen percent (15%) of all subscription fees collected.",
        "Net profits shall be divided equally between the parties.",
        "The parties will split advertising revenue 60/40.",
        "Distributor shall be entitled to a commission of 10% on each sale.",
        "Reseller will retain 30% of the gross revenue and remit the balance to Vendor.",
        "Franchisee must pay a continuing fee equal to 6% of Gross Sales.",
        "The purchase price shall be Two Million Dollars ($2,000,000).",
        "As compensation, Agent shall receive 8% of the net invoice price of Products sold in the"
        " Territory.",
        "Licensor shall be paid $2.00 for each unit sold.",
        "All revenue from the Site will be allocated 70% to Company and 30% to Partner.",
        "The royalty rate is 4%.",
        "Company agrees to pay Affiliate a referral fee of [***]% of Net Revenue.",
        "Each Party shall share equally in Operating Profit or Loss.",
        "Distributor shall pay to Company [***] percent ([***]%) of Gross Receipts.",
        "In consideration of the license, Licensee shall make royalty payments to Licensor at the"
        " rates below on Net Sales.",
        "乙方按净销售额的5%向甲方支付许可使用费。",
        "项目收益由甲乙双方按6:4的比例分配。",
        "本合同金额（含税）：¥128,000.00。",
        "服务费共计人民币叁万元。",
        "甲方于每月5日前将当月租金汇入乙方指定账户。",
        "乙方每月工资为税前12000元。",
        "合同签订后，甲方支付30%作为预付款。",
        "余款于验收合格后一次性付清。",
        "本项目总费用人民币50万元。",
        "股权转让价款为人民币1000万元。",
        "甲方按实际销售额的8%给予乙方返利。",
        "月租金：5000元。",
    ],
    "confidentiality": [
        "Neither party shall disclose the terms of this Agreement without the other's consent.",
        "Recipient shall use Confidential Information solely for the Purpose.",
        "未经对方许可，任何一方不得将上述资料提供给第三方。",
        "乙方承诺对甲方提供的技术资料严格保密。",
        "双方均不得向外界透露本协议的任何条款。",
        "接收方仅可为本项目之目的使用保密信息。",
    ],
    "notices": [
        "Notices are effective upon receipt.",
        "Any notice required by this Agreement may be given by email or by hand.",
        "电子邮件发出之时即视为对方已收到。",
        "任何通知應以書面為之，並以掛號郵寄至下列地址。",
        "双方往来文件以挂号信寄至本合同所载地址，拒收的视为已送达。",
    ],
    "parties": [
        "This Supply Agreement, dated 2 May 2025, between Elm LLC and Oak Inc., has two parts.",
        "采购人：杭州市第一医院",
        "北京星河科技有限公司（以下简称“甲方”）",
        "立契約書人：晨光股份有限公司",
        "甲方（委托方）名称：星河公司",
        "需方：广州南粤商贸有限公司",
    ],
}
# Clauses that give secondary details.
WEAK_MATCH_CLAUSES = {
    "jurisdiction": [
        "The parties shall first attempt in good faith to resolve any dispute by negotiation.",
        "仲裁裁决是终局的，对双方均有约束力。",
        "因本合同引起的纠纷，由合同签订地人民法院管辖。",
    ],
    "termination": [
        "If the Buyer fails to pay, the Seller may terminate this Agreement on 10 days' notice.",
        "Either party may, without prejudice to its other remedies at law or in equity, terminate"
        " this Agreement if the other is insolvent.",
        "Sections 5 and 8 survive termination.",
        "合同终止后，乙方应在十日内交还场地。",
    ],
    "liability": [
        "Neither party shall be liable for a delay caused by fire, flood or loss of power.",
        "由此产生的一切后果由乙方自行承担。",
    ],
    "payment": [
        "Overdue amounts bear interest at 1% a month.",
        "Supplier may increase its prices once a year.",
        "上述价格已包含运输费、安装费及税费。",
        "质保金在质保期满后无息退还。",
        "开户银行：中国工商银行北京分行",
    ],
    "confidentiality": [
        "The confidentiality obligations continue for five years after termination.",
        "已经公开的信息不属于保密信息。",
    ],
    "notices": [
        "联系人或电话如有变动，应及时告知对方。",
    ],
}
# Sentences that contain a type's keywords but have no type.
HARD_NEGATIVES = [
    "The Supplier shall pay particular attention to safety.",
    "Each party shall pay its own costs of negotiating this Agreement.",
    "The Buyer may cancel a meeting by telephone.",
    "Upon the expiration of such ten day period, the minutes are final.",
    "The Products shall be labelled in accordance with applicable law.",
    "Taxes shall be determined in accordance with Applicable Law.",
    "The Securities and Exchange Commission has a budget of $2 billion.",
    "The Supplier shall provide training during the term of this Agreement.",
    "The warranty period of the Products is twelve months.",
    "The Supplier shall maintain product liability coverage of $1,000,000.",
    "1.1 Grant 2 1.2 Term and Termination 3 1.3 Liquidated Damages 4 1.4 Notices 5 1.5 Law 6",
    "Distributor shall renew its permits each year.",
    "The Board is controlled by the holders under the by-laws of the Company.",
    "The Warranty Period shall commence on delivery.",
    "Sales increased by 5% in the Territory.",
    "Supplier shall not be responsible for installation.",
    "All sales made during the term of this Agreement shall be recorded in the ledger.",
    "乙方应按照甲方要求提供技术支持。",
    "产品的保质期限为十二个月。",
    "乙方应依照国家法律规定为员工办理社会保险。",
    "本合同一式两份，具有同等法律效力。",
    "乙方的责任包括设备安装，安装时间不超过十日。",
    "第八条 违约金的支付……………………12",
    "甲方有权对乙方的工作进行监督。",
    "乙方应于每月五日前提交工作报告。",
    "甲方注册资本为人民币500万元。",
    "乙方应在合同期限内每年提供两次培训。",
    "甲方应于收货后三日内完成验收，费用明细见附件。",
    "政府应当将款项支付工作情况纳入评估。",
]

"""Clause patterns for English contracts."""

from serve_app.config.clause_types.patterns import ClausePatterns


def _build_heading_regex(names: str) -> str:
    """Match `names` at the start of a heading or of a conjunct, so not in "Use of Notices"."""
    return rf"(?:^|[;,&/] ?|\band )(?:{names})(?:$|[;,:/]| (?:and|&|of|for|by|upon|on|without) )"


def _build_run_in_regex(names: str) -> str:
    """Match `names` as a run-in heading, after which a looser pattern is sufficient."""
    return rf"(?:^|[\d.)] )(?:{names})(?:[.:]| -| (?-i:[A-Z(\d]))"


def _build_gap(max_words: int) -> str:
    """Match up to `max_words` words without crossing a semicolon."""
    return rf",?(?: [^ ;]+){{0,{max_words}}} "


_SHALL = r"\b(?:shall|will|must|agrees? to|undertakes? to)"
_MAY = r"\b(?:may|can|right to|entitled to|option to)"
_CONTRACT = r"(?:agreement|contract|lease|licen[cs]e|order|addendum|amendment|terms)"
_THIS_CONTRACT = rf"\b(?:this|these|the) (?:[\w-]+ ){{0,3}}{_CONTRACT}\b"
# For example "This Agreement (the "Term"), unless ended sooner, shall".
_PARENTHETICAL = r"(?: \([^)]*\))?(?:, [^,;]*,)?"
_PERIOD = r"(?:days?|weeks?|months?|years?)\b"
_CONFIDENTIAL = r"(?:confidential (?:information|material)|proprietary information|trade secrets?)"
_NOTICE = r"\b(?:notices?|notifications?|communications?)\b"

_MONEY = (
    r"(?:[$€£¥]|\b(?:usd|eur|gbp|rmb|cny|chf) ?\d"
    r"|(?:\d|hundred|thousand|million)\)? (?:[\w.]+ ){0,2}(?:dollars|euros?|pounds|usd|eur|rmb)\b)"
)
_PERCENT = r"(?:%|\bper ?cent\b|\bpercentage\b)"
_REVENUE = r"\b(?:revenues?|profits?|sales|receipts|proceeds|income|margins?|turnover|billings)\b"
_ROYALTY = r"\b(?:royalt(?:y|ies)|commissions?|(?:revenue|profit)[ -]shar(?:e|ing))\b"
_CHARGE = (
    r"\b(?:payments?|fees?|invoices?|royalt(?:y|ies)|commissions?|amounts?|sums?|rent|prices?"
    r"|charges|rates|deposit|compensation|remuneration|instal+ments?)\b"
)

_DAMAGES = r"\b(?:damages?|loss(?:es)?|lost profits)\b"
_INDIRECT = r"\b(?:consequential|punitive|exemplary|indirect,|incidental,|lost profits)"
_NEGATION = r"\b(?:in no (?:event|case)|(?:under|in) no circumstances?|neither|no party|none of)\b"
_LIABLE = r"(?:liable|responsible)\b"

# "The laws of Ohio" or "Irish law", and not "Applicable Law".
_NAMED_LAW = (
    r"(?:\blaws?(?: and \w+| \([^)]*\))? "
    r"(?:of|in (?:force|effect) in|applicable (?:in|to contracts))"
    r"|\b(?:(?-i:[A-Z])\w*[^e ]|delaware|singapore|chinese|japanese|state) law)\b"
)

_TERM = r"(?:(?:initial|original|primary|base|contract|agreement|lease) )?term"
# As a sentence's subject, and not in "during the term".
_SUBJECT_THE = r"(?:\b(?-i:The|THE)|(?:[,;)]|\bthat|\band) the)"
_EXPIRY = r"(?:termination|expiration|expiry|cancellation)\b"
_AFTER_EXPIRY = (
    r"\b(?:upon|on|after|following|at|in (?:the )?(?:event|case) of) (?:the |any |such |an? )?"
    rf"(?:(?:effective )?date of (?:the |such |any )?)?(?:early |earlier )?{_EXPIRY}"
)
_IF_TERMINATED = (
    r"\b(?:if|in the event|should|when)\b[^;,]*\b(?:terminates? (?:this|the) (?:\w+ )?agreement"
    r"|(?:this|the) agreement (?:is terminated|terminates|expires))\b"
)
_TRANSFER = (
    r"(?:transfer|assign|deliver|(?:re-?)?purchase|buy|sell|continue|provide|assist|cooperate"
    r"|complete|fulfil+|honou?r|refund|be (?:transferred|assigned))\b"
)
_TERMINATE = (
    rf"(?:(?:terminate|cancel) {_THIS_CONTRACT}"
    rf"|{_THIS_CONTRACT} may (?:also )?be (?:terminated|cancel+ed))"
)
# Only words that describe how notice is given, which excludes "if" and "breach".
_NOTICE_MANNER = (
    r"(?:,? (?:at|any|time|(?:up)?on|by|with|after|giving|providing|delivering|serving|to|the|its"
    r"|an?|of|no|not|less|than|least|in|whole|or|part|other|either|party|prior|advance|written"
    r"|writing|thereof|such|termination|calendar|business|(?:day|week|month|year)s?['’]?s?"
    r"|one|two|three|six|ten|twelve|hundred|(?:and )?[a-z]+(?:ty|teen)(?:-\w+)?|[^ a-z]+"
    r"|without|payment|penalty|(?-i:[A-Z][a-z]+)))*"
)
_ON_NOTICE = rf"{_NOTICE_MANNER} notice{_NOTICE_MANNER}"
# The start of a sentence, after its run-in heading and any unconditional opening phrase.
_NO_CONDITION = (
    r"(?:^|[.:)] )(?:(?:notwithstanding|after|following|thereafter|during|in addition|subject to"
    r"|at any time)\b[^,;]*, )?"
)

# Four consecutive numbered headings, which occur only in a table of contents.
TABLE_OF_CONTENTS = (
    r"(?-i:(?:\b\d{1,2}\.[\d.]* (?:[A-Z][^ ]* |(?:of|and|to|for|on|by|the|with|&) )+"
    r"(?:[.]+ ?)*(?:\d{1,3} )?){4})"
)

PARTIES = ClausePatterns(
    patterns=(
        r"\bby and (?:between|among)\b.*\b(?:inc|llc|ltd|limited|corp\w*|company|plc|and)\b",
        rf"\b{_CONTRACT}\b.*\b(?:is|was) (?:\w+ )?(?:made|entered into|dated|executed|concluded)\b"
        r".*\b(?:between|among)\b",
        rf"\bthis (?:\w+ ){{0,4}}{_CONTRACT}(?: \([^)]*\))?,? "
        rf"(?:is between|(?:made|dated|entered into)"
        r"\b[^;]*\b(?:between|among))\b",
        r"^(?:by and )?between:? ",
        rf"\bparties to {_THIS_CONTRACT} are:? (?-i:[A-Z(])",
    ),
    weak_patterns=(
        r"\b(?:with|having|whose) (?:\w+ ){0,2}(?:principal (?:place of business|offices?)"
        r"|registered (?:office|address))",
        r"\(hereinafter (?:called|referred to as)\b[^)]*\bpart(?:y|ies)\b",
    ),
    heading_pattern=_build_heading_regex("(?:the |contracting )?parties"),
    keywords="inc., llc, ltd, limited, gmbh, corporation, company, address, registered, herein",
    # The definition of another agreement.
    exclusions=(r'["”] (?:means|shall mean)\b',),
)

PAYMENT = ClausePatterns(
    patterns=(
        rf"(?:{_SHALL}(?: \w+)?|,| and) (?:pay|remit|be paid)\b{_build_gap(12)}"
        rf"(?:[^ ]*{_MONEY}|(?:royalt(?:y|ies)|commissions?|purchase price|rent)\b)",
        r"\b(?:price|fees?|rent|royalty|royalties|commission|compensation)\b"
        rf"{_build_gap(8)}(?:is|are|(?:shall|will) be)(?: \w+){{0,2}} (?:US)?"
        rf"(?:{_MONEY}|[\d.]+ ?%)",
        # Revenue sharing.
        rf"\b(?:pay|pays|paid|payable|remit|receive|retain|entitled to|earn|fees?|share)\b[^;]*"
        rf"{_PERCENT}\)? of{_build_gap(6)}(?:{_REVENUE}|"
        rf"(?:collected|received|generated|sold|price)\b)",
        rf"{_PERCENT}\)? of{_build_gap(6)}{_REVENUE}[^;]*{_SHALL} be "
        rf"(?:paid|payable|remitted|retained)",
        rf"{_ROYALTY}{_build_gap(8)}(?:of|equal to|at|to){_build_gap(5)}[^ ]*{_PERCENT}",
        rf"\b(?:fee|royalty|commission|price|rent) (?:of|equal to|in the amount of){_build_gap(5)}"
        rf"[^ ]*{_MONEY}",
        rf"{_SHALL} make (?:\w+ )?{_ROYALTY} payments\b",
        _build_run_in_regex("royalt(?:y|ies)|commissions?|(?:revenue|profit) shar(?:e|ing)")
        + f".*{_PERCENT}",
        rf"{_ROYALTY}[^;]*\b(?:payable|calculated|based) (?:up)?on\b[^;]*{_REVENUE}",
        rf"{_SHALL} (?:share|split|divide|(?:be entitled to )?(?:receive|retain)|be entitled to)"
        rf"{_build_gap(5)}(?:(?:revenues?|profits?|net sales)\b|{_ROYALTY})",
        rf"{_REVENUE}[^;]*{_SHALL} be (?:\w+ly )?"
        rf"(?:shared|split|divided|allocated{_build_gap(4)}[^ ]*%)",
    ),
    weak_patterns=(
        rf"{_SHALL}(?: \w+)? (?:pay|reimburse|remit|refund)\b",
        rf"{_SHALL}(?: \w+)? (?:invoice\b|(?:submit|issue|send){_build_gap(4)}invoices?\b)",
        rf"{_CHARGE}{_build_gap(8)}(?:is|are|(?:shall|will|must) be(?:come)?) "
        r"(?:due|payable|paid|invoiced|billed|non-?refundable)\b",
        rf"\bpayments?\b{_build_gap(8)}{_SHALL} be made\b",
        r"\b(?:late|overdue|past due|unpaid|not paid)\b[^;]*\b(?:(?:bear|accrue)s? interest"
        r"|interest at|late (?:fee|charge))\b",
        r"\binterest\b[^;]*\b(?:overdue|past due|late payments?)\b",
        rf"\bpays?\b{_build_gap(12)}within\b[^;]*\bdays\b|\bnet \(?(?:15|30|45|60|90)\b",
        rf"(?:{_MAY}|{_SHALL})(?: not)? (?:increase|adjust|raise){_build_gap(3)}"
        rf"(?:prices?|fees|rates)\b",
        rf"\b(?:prices?|fees?|rent)\b{_build_gap(6)}(?:{_SHALL}|may)(?: not)? "
        r"(?:be (?:increased|adjusted)|increase|remain (?:fixed|firm))\b",
    ),
    heading_pattern=_build_heading_regex(
        r"(?:terms of |late )?payments?(?: terms)?|(?:\w+ )?fees?|(?:purchase )?prices?|pricing"
        r"|royalt(?:y|ies)|compensation|invoic(?:es|ing)|rent|(?:revenue|profit) shar(?:e|ing)"
        r"|commissions?|remuneration|billing"
    ),
    keywords="pay, paid, fee, price, invoice, royalt, commission, charge, amount, $, €, £, %",
    exclusions=(
        # A payment for a breach is a liability clause.
        r"\b(?:liquidated damages|a penalty|indemnif\w+|shall defend|shall mean)\b",
        r"\bpay (?:\w+ )?(?:attention|regard)\b",
        # Litigation and transaction costs are not part of the contract price.
        r"\b(?:prevailing party|arbitrators?|(?:its|their) own (?:costs|expenses|legal))\b",
    ),
)

LIABILITY = ClausePatterns(
    patterns=(
        # Exclusions.
        rf"{_NEGATION}.*\b(?:(?:be|is|are) (?:held )?{_LIABLE}|(?:have|bear|incur) any liability)"
        rf".*(?:{_INDIRECT}|\bfor{_build_gap(4)}{_DAMAGES}|\bin excess of\b|\b"
        rf"(?:more|greater) than\b)",
        rf"\b(?:not{_build_gap(5)}be (?:held )?liable|(?:is|are) not liable"
        rf"|(?:have no|not have any) liability)\b"
        rf".*(?:\bdamages\b|\bfor{_build_gap(3)}loss(?:es)?\b|\bin excess of\b|\bmore than\b)",
        rf"\b(?:not?|neither|waives?|disclaims?|excludes?)\b.*{_INDIRECT}[^.;]*{_DAMAGES}",
        rf"\bnot?\b[^;]*\b(?:{_LIABLE}|liability\b)[^;]*\b(?:lost|loss of) (?:\w+ )?"
        r"(?:profits?|revenues?|data|business)\b",
        # Caps.
        r"\b(?:liability|liabilities|damages|recovery)\b[^;]*\b(?:(?:not|no (?:event|case)"
        r"|no circumstances?),? exceed|(?:is|are|be) (?:\w+ly )?(?:limited|capped) (?:to|at|in))\b",
        rf"{_NEGATION}.*\b(?:liability|liable|damages)\b.*\b(?:exceed|be greater than)",
        r"\b(?:obligations?|remedy|remedies)\b[^;]*\blimited to\b[^;]*\b(?:repair|replac|refund)",
        rf"\b(?:maximum|total|aggregate|cumulative|entire) liability\b[^;]*\b(?:is|{_SHALL} be)\b",
        r"\b(?:sole|exclusive|only) (?:and exclusive )?(?:remedy|remedies|liability|recourse)\b",
        rf"\b(?:no|neither|any)\b{_build_gap(6)}(?:action|claim|suit)s?\b[^;]*\b"
        rf"(?:more than|within)"
        rf"{_build_gap(3)}(?:years?|months)\b[^;]*\b"
        rf"(?:cause of action|accru\w+|arose|arises|barred)\b",
        r"\bremed(?:y|ies)\b[^;]*\b(?:is|are|be) (?:sole and )?exclusive\b",
        _build_run_in_regex("limitations? (?:of|on) (?:liability|damages)")
        + r".*\b(?:liab\w+|damages)\b",
        # Exceptions to the cap.
        r"\bnothing\b.*\b(?:limits?|excludes?|restricts?)\b[^;]*\bliability\b",
        r"\b(?:limitations?|exclusions?|caps?|limits?) (?:of|on) (?:liability|damages)\b[^;]*"
        r"\bnot (?:apply|limit)\b",
        r"\b(?:limitations?|exclusions?|caps?)\b[^;]*\bnot apply\b.*"
        r"\b(?:negligence|misconduct|fraud|indemni\w+|death|liability)\b",
        r"\b(?:foregoing|above|these) (?:limitations?|exclusions?|caps?)(?: \w+){1,4} not apply\b",
        r"\bunlimited liability\b|\bliability\b[^;]*\b(?:is|be) unlimited\b",
        # Penalties.
        r"\bliquidated damages\b|\b(?:as|not) a (?:\w+ ){0,2}penalty\b",
        r"\b(?:pays?|incur|charged?|owe)\b[^;]*\b(?:a penalty|penalty of"
        r"|(?:termination|cancellation|break-?up) (?:fee|charge|penalty))\b",
    ),
    weak_patterns=(
        rf"{_SHALL}{_build_gap(6)}indemnif(?:y|ied)\b|\bindemnifies\b|\bhold\b[^;]*\bharmless\b",
        r"\b(?:be|is|are|remain) (?:not |held |\w+ly )?liable\b",
        r"\b(?:no|not have any) liability\b",
        rf"{_SHALL} (?:\w+ly )?compensate\b[^;]*{_DAMAGES}",
    ),
    heading_pattern=_build_heading_regex(
        r"(?:(?:limitations?|limits?|caps?) (?:of|on) |exclusion of |limited )?"
        r"(?:liability|liabilities|damages)|(?:mutual )?indemni(?:ty|ties|fication)"
        r"|(?:liquidated|(?:no )?consequential) damages|penalt(?:y|ies)"
    ),
    keywords="liab, indemn, damages, loss, penalt, limitation, defen",
    exclusions=(
        r"\bliability (?:insurance|coverage)\b|\bper occurrence\b",
        r"\binsurance afforded\b|\badditional insureds?\b",
        r"\bliable for (?:\w+ ){0,3}taxes\b",
    ),
)

JURISDICTION = ClausePatterns(
    patterns=(
        rf"\b(?:governed|construed|interpreted|controlled)\b{_build_gap(16)}"
        rf"(?:by|under|with|to)\b{_build_gap(8)}{_NAMED_LAW}",
        rf"{_THIS_CONTRACT} (?:is|are|{_SHALL} be) "
        r"(?:subject to|(?:deemed )?made under) the laws? of\b",
        rf"{_NAMED_LAW}[^;]*\b(?:governs? (?:this|these|the|all|any)|applies(?: to this|[.,])"
        r"|(?:shall|will) (?:\w+ly )?(?:govern|control|apply(?: to this|[.,])))",
        rf"\b(?:{_CONTRACT}|disputes?)\b[^;]*\b(?:decided|determined|enforced|resolved) "
        r"(?:under|by|in accordance with|according to) the (?:\w+ )?laws? of\b",
        _build_run_in_regex("(?:governing|choice of|applicable) laws?")
        + r".*\blaws?\b|\bgoverning law: ",
        r"\b(?:governing|applicable|proper) law (?:of this \w+ )?(?:is|(?:shall|will) be) "
        r"(?:that of|the laws? of)\b",
    ),
    weak_patterns=(
        r"\b(?:submits?|consents?|attorns?|subject)\b[^;]*\bjurisdiction of\b[^;]*\bcourts?\b",
        r"\bexclusive (?:\w+ )?(?:jurisdiction|venue|forum)\b",
        r"\bvenue\b[^;]*\b(?:shall|will) (?:be|lie)\b|\bcourts?\b[^;]*\bshall have jurisdiction\b",
        r"\b(?:settled|resolved|determined|decided|refer(?:red)?|submit(?:ted)?|go(?:es)?) "
        r"(?:\w+ ){0,2}(?:by|to|through|in) (?:\w+ ){0,3}(?:arbitration|mediation)\b",
        r"\b(?:disputes?|actions?|suits?|proceedings?)\b.*\b(?:brought|heard|litigated|resolved)\b"
        r"[^;]*\b(?:in|by|before)\b[^;]*\bcourts?\b",
        r"\b(?:attempt|try|endeavou?r|efforts|negotiate)\b[^;]*\b(?:resolve|settle) (?:\w+ ){0,2}"
        r"disputes?\b",
        rf"\barbitration {_SHALL} (?:be|take)\b|\bwaives?\b[^;]*\b(?:jury trial|trial by jury)\b",
    ),
    heading_pattern=_build_heading_regex(
        r"(?:governing|applicable|choice of) laws?|jurisdiction|venue|(?:binding )?arbitration"
        r"|disputes?(?: resolution)?|(?:resolution|settlement) of disputes"
    ),
    keywords="arbitra, mediat, court, dispute, jurisdiction, venue, convention, conflict, jury",
    exclusions=(r'["”] (?:means|shall mean) (?:all|any)\b',),
)

TERMINATION = ClausePatterns(
    patterns=(
        # Duration.
        rf"{_SUBJECT_THE} [\"“]?(?:\w+ )?(?:term|duration|period)[\"”]? "
        rf"(?:of {_THIS_CONTRACT}(?: granted \w+)?|hereof){_PARENTHETICAL}"
        r"(?: and [^;,]*)? (?:is|(?:shall|will)(?: [^ ;]+){0,8},? "
        r"(?:be|begin|commence|start|continue|run|end|expire|extend)|begins|commences|starts)\b",
        rf"(?:\bthis (?:[\w-]+ ){{0,3}}{_CONTRACT}|{_SUBJECT_THE} "
        rf"(?:agreement|[\"“]?{_TERM}[\"”]?)){_PARENTHETICAL} "
        r"(?:(?:shall|will) )?(?:(?:commence|begin|start|(?:be|becomes?|is)(?: deemed)? effective"
        r"|takes? effect|comes? into|enters? into)[^;]* and,?[^;]* )?"
        r"(?:continues?|(?:remains?|be|is) (?:in (?:full )?(?:force|effect)|effective|valid)|runs?"
        r"|lasts?|(?:automatically )?(?:expires?|ends?|terminates?))\b[^;]*"
        r"\b(?:until|through|years?|months|anniversary|expiration|perpetu\w+|indefinite\w*"
        r"|(?:so|as) long as|(?:earlier|later|last) (?:of|to)|(?:19|20)\d\d)\b",
        rf"{_SUBJECT_THE} (?:{_TERM}|appointment|engagement|licen[cs]e|franchise){_PARENTHETICAL} "
        rf"(?:is|(?:shall|will) (?:be|continue|run|extend))(?: for)?{_build_gap(5)}{_PERIOD}",
        r"\b(?:initial|renewal|extension) (?:term|period)s?\W{0,2} "
        rf"(?:of|(?:shall|will) be|is){_build_gap(4)}{_PERIOD}",
        rf"{_SUBJECT_THE} {_TERM}{_PARENTHETICAL} (?:(?:shall|will) )?"
        rf"(?:commence|begin|start)s? (?:on|as of)\b",
        rf"{_THIS_CONTRACT} (?:has|(?:shall|will) (?:have|be for)|is (?:entered into )?for) an? "
        r"(?:\w+ )?(?:term|period|duration) of\b",
        rf"[\"“](?:{_TERM}|(?:expiration|expiry) date|contract period)[\"”] (?:means|shall mean)\b"
        r".*\b(?:period|years?|months|anniversary|(?:19|20)\d\d)\b",
        rf"\((?:the |collectively,? the )?[\"“]{_TERM}[\"”]\)",
        r"\bunless (?:(?:sooner|earlier) terminated|terminated (?:sooner|earlier))\b[^;]*"
        r"\b(?:continue|remain|expire)\b",
        _build_run_in_regex("(?:initial )?term(?: of (?:the |this )?agreement)?|duration")
        + r".*\b(?:years?|months|until|anniversary|expires?|(?:19|20)\d\d)\b",
        # Renewal.
        r"\bautomatically (?:be )?(?:renew|extend)|\b(?:renew(?:s|ed)?|extended) automatically\b",
        rf"\b(?:{_CONTRACT}|term)\b[^;]*\b(?:renew(?:s|ed|able)?|extend(?:ed)?|continue)\b"
        rf"{_build_gap(10)}"
        rf"(?:for{_build_gap(4)}(?:successive|additional|further|consecutive|subsequent|another)\b"
        r"|year[ -]to[ -]year|month[ -]to[ -]month)",
        rf"{_MAY} (?:renew|extend) (?:this {_CONTRACT}|the {_TERM})\b|\b"
        rf"(?:option|right) to renew\b",
        rf"\b(?:{_CONTRACT}|term) (?:(?:shall|will) (?:be )?|is )?renew(?:s|ed|able)?\b",
        rf"\b(?:this {_CONTRACT}|the {_TERM}) may be (?:renewed|extended)\b",
        r"\bnotice of non-?renewal\b|\b(?:not to|to not|not (?:wish|intend) to) renew\b",
        rf"\b(?:notice|notif\w+)\b[^;]*{_PERIOD}\W{{0,2}} (?:\w+ ){{0,3}}(?:before|prior to) the "
        r"(?:end|expiration|expiry) of (?:the|any|such) (?:[\w-]+ ){0,3}term\b",
        # Termination without cause.
        r"\b(?:terminated?|cancel|cancel+ed)\b[^;]*\b"
        r"(?:without cause|(?:for|at) (?:its )?convenience"
        r"|(?:any|no) (?:or no )?reason (?:or|whatsoever|(?:up)?on|by|with)|any or no reason"
        r"|without (?:giving |stating )?(?:a |any )?reason|at will)\b",
        rf"{_TERMINATE}(?: by \w+ \w+)?,? (?:for any reason|in its sole discretion)\b",
        rf"{_NO_CONDITION}(?:(?:[^ ,;]+ ){{1,3}}(?:may|(?:shall have|has|reserves) the right to)"
        rf"(?:,[^,;]*,)? (?:also )?)?{_TERMINATE}{_ON_NOTICE}\.$",
        # Post-termination obligations.
        rf"(?:{_AFTER_EXPIRY}|{_IF_TERMINATED}).*(?:{_SHALL}|{_MAY})(?:,[^,;]*,)?"
        rf"(?: \w+ly)? {_TRANSFER}",
        rf"{_AFTER_EXPIRY}[^;]*\b(?:option|right|entitled)\b.*\bto "
        r"(?:(?:re-?)?purchase|buy|sell|continue)\b",
        rf"{_AFTER_EXPIRY}[^;]*\b(?:may|entitled to) use\b",
        rf"\b(?:effects?|consequences) of {_EXPIRY}.*"
        rf"{_SHALL}(?:,[^,;]*,)?(?: \w+ly)? {_TRANSFER}",
        rf"{_IF_TERMINATED}.*\b(?:shall|will)\b.*(?::|\bfor a period of\b)",
        rf"\borders\b[^;]*\b(?:before|prior to) (?:the )?(?:\w+ ){{0,3}}{_EXPIRY}[^;]*{_SHALL}",
        rf"\b{_EXPIRY}[^;]*\bnot (?:relieve|affect)\b[^;]*\borders\b",
        r"\b(?:sell-?off|wind-?down|phase-?out|run-?off) period\b|\blast[ -](?:time )?buy\b",
        rf"\btransition\w*\b[^;]*\b{_EXPIRY}|\b{_EXPIRY}[^;]*\btransition",
    ),
    weak_patterns=(
        rf"{_MAY}{_build_gap(14)}(?:terminate\b|(?:cancel|rescind) {_THIS_CONTRACT})",
        rf"\b(?:this (?:\w+ )?{_CONTRACT}|the agreement) (?:may|shall|will) (?:\w+ )?"
        r"(?:be terminated|terminate|expire)\b",
        rf"(?:^|[.)] ){_AFTER_EXPIRY}"
        r"(?:,| or\b| for\b| \(| hereof| of (?:this|the (?:agreement|term)))",
        rf"{_IF_TERMINATED}.*\b(?:shall|will)\b",
        rf"\bsurvives?\b[^;]*\b{_EXPIRY}",
        rf"\bfor{_build_gap(7)}{_PERIOD}\)? (?:after|following|from) "
        rf"(?:the |any )?(?:date of )?{_EXPIRY}",
    ),
    heading_pattern=_build_heading_regex(
        r"(?:initial |renewal )?term|(?:early |effects? of |consequences of )?termination"
        r"|post-termination(?: \w+)?|duration|renewal|expiration|survival"
    ),
    keywords="terminat, expir, renew, surviv, cancel, of the term",
    exclusions=(
        r"\b(?:so|as) long as this agreement remains\b|\btermination of the force majeure\b",
        # Returning confidential information is a confidentiality clause.
        rf"\b(?:return|destroy)\b{_build_gap(12)}{_CONFIDENTIAL}",
        r"\b(?:confidentiality obligations?|obligations? of confiden\w+)\b[^;]*\byears\b",
    ),
)

CONFIDENTIALITY = ClausePatterns(
    patterns=(
        r"\b(?:keep|hold|treat|maintain|kept|held|treated)s?\b[^;]*"
        r"\b(?:in (?:\w+ )?confidence|(?:as|strictly|it|them) confidential"
        r"|confidential(?:[,.]| and))",
        r"\b(?:keep|kept|remain) (?:confidential|secret)\b",
        r"\b(?:maintain|protect|preserve) the (?:confidentiality|secrecy)\b",
        rf"\b(?:not|neither|no party)\b[^;]*\b(?:disclose|divulge|reveal|use)\b[^;]*"
        rf"{_CONFIDENTIAL}",
        rf"\buse\b[^;]*{_CONFIDENTIAL} (?:solely|only)\b",
        rf"{_CONFIDENTIAL}[^;]*\bnot\b[^;]*\b(?:disclosed?|divulged?|reveal(?:ed)?)\b",
        rf"\b(?:not|neither)\b[^;]*\bdisclose\b[^;]*\b(?:terms|existence) of {_THIS_CONTRACT}",
    ),
    weak_patterns=(
        rf"{_CONFIDENTIAL}\W? "
        r"(?:means|includes|excludes|(?:shall|will|does) (?:not )?(?:mean|include))\b",
        rf"\b(?:may disclose|return|destroy|protect|safeguard|limit access)\b[^;]*{_CONFIDENTIAL}",
        rf"{_CONFIDENTIAL}[^;]*\b(?:be (?:returned|destroyed)|need to know|required by law)\b",
        r"\b(?:confidentiality obligations?|obligations? of confiden\w+)\b[^;]*"
        r"\b(?:not apply|continue|remain|last)\b",
    ),
    heading_pattern=_build_heading_regex(
        r"confidentiality(?: obligations)?|confidential information|non-?disclosure|secrecy"
    ),
    keywords="confidentiality, confidence, information, disclos, secret, recipient, receiving",
)

NOTICES = ClausePatterns(
    patterns=(
        rf"\b(?:all|any|each|every)(?: \w+,?)? {_NOTICE}[^;]*\b(?:shall|will|must|may) be "
        r"(?:\w+ly )?(?:(?:\w+ )?in writing|written|sent|delivered|addressed|served|given)\b",
        r"^(?:[^a-z]* )?notices\b[^;]*\b"
        r"(?:in writing|sent|delivered|addressed|mail|e-?mail|courier)\b",
        rf"{_NOTICE}.*\b(?:deemed|considered) (?:to (?:be|have been) )?(?:\w+ly )?"
        r"(?:given|served|received|delivered|effective)\b",
        rf"{_NOTICE} (?:is|are|(?:shall|will) be) effective (?:only )?(?:(?:up)?on|when)\b",
    ),
    weak_patterns=(
        rf"{_NOTICE}[^;]*\b(?:certified|registered) (?:\w+ ){{0,2}}(?:mail|post)\b",
        r"\bchange\b[^;]*\baddress\b[^;]*\bnotice|\baddress(?:es)? for (?:notices?|service)\b",
        r"\bnotice of (?:\w+ )?change (?:of|in) address\b",
    ),
    heading_pattern=_build_heading_regex("notices|communications"),
    keywords=(
        "notice, address, attention, attn, if to, copy to, mail, fax, facsimile, courier, receipt"
        ", street, avenue, road, suite, floor, box"
    ),
)

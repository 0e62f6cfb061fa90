"""The endpoint paths that HTTP routes, ledger rows and rollouts share."""

SPANS_PATH, ANALYZE_PATH, DIFF_PATH = "/v1/spans", "/v1/analyze", "/v1/diff"
CONTRACT_PATHS = (SPANS_PATH, ANALYZE_PATH, DIFF_PATH)
MESSAGES_COUNT_PATH = "/v1/messages/count_tokens"
RESPONSES_COUNT_PATH = "/v1/responses/input_tokens"
TOKEN_COUNT_PATHS = (MESSAGES_COUNT_PATH, RESPONSES_COUNT_PATH)

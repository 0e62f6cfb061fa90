-- A ledger as format 0004 stored it. Never edit it: every release must open it.
BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0004');
CREATE TABLE controls (
	kind TEXT NOT NULL,
	name TEXT NOT NULL,
	state JSON NOT NULL,
	PRIMARY KEY (kind, name)
);
INSERT INTO "controls" VALUES('grant','9e842937d0a4','{"id":"9e842937d0a4","app":"app","department":null,"tokens":500,"expires_at":1800086400.0,"author":"admin"}');
INSERT INTO "controls" VALUES('rollout','policy-725e10d9','{"definition":{"name":"policy-725e10d9","app":"other","truncate_policy":{"order":["paragraph_rank","reject"]}},"author":"owner","since":1800000000.0,"stage":0,"state":"running","reason":"","baseline":{}}');
INSERT INTO "controls" VALUES('breaker','sanitize app','{"app":"app","action":"sanitize","since":1800000500.0,"diagnosis":"Token efficiency is 0.02: 50 of 50 answers were empty; 100% of empty answers had NUL characters.","relapses":0,"lifted_at":null}');
CREATE TABLE events (
	id TEXT NOT NULL,
	at DATETIME NOT NULL,
	app TEXT,
	kind TEXT NOT NULL,
	author TEXT NOT NULL,
	message TEXT NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "events" VALUES('8634e5ff54404d868fa6733bae6000f4','2027-01-15 08:00:00.000000','app','policy_changed','owner','Version 2. why');
INSERT INTO "events" VALUES('6dca92a6ad124dd19b5dd65fa3468070','2027-01-15 08:00:00.000000','app','grant_given','admin','App app has 500 more tokens until 2027-01-16T08:00:00+00:00.');
INSERT INTO "events" VALUES('9f842f4aa1de4a7ab004845bbe324e1c','2027-01-15 08:00:00.000000','other','rollout_started','owner','policy-725e10d9: it reaches 0.1%.');
INSERT INTO "events" VALUES('972859128fe042548258773139f471eb','2027-01-15 08:08:20.000000','app','breaker_tripped','the gateway','sanitize: Token efficiency is 0.02: 50 of 50 answers were empty; 100% of empty answers had NUL characters. The breaker has turned on sanitize.');
CREATE TABLE holders (
	id TEXT NOT NULL,
	last_settlement BIGINT NOT NULL,
	live BOOLEAN NOT NULL,
	seen_at DATETIME NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "holders" VALUES('holder',2,1,'2027-01-02 14:18:56.555025');
CREATE TABLE month_spend (
	department TEXT NOT NULL,
	month TEXT NOT NULL,
	tokens BIGINT NOT NULL,
	PRIMARY KEY (department, month)
);
INSERT INTO "month_spend" VALUES('d','2027-01',300);
CREATE TABLE policy_versions (
	app TEXT NOT NULL,
	version INTEGER NOT NULL,
	at DATETIME NOT NULL,
	source TEXT NOT NULL,
	author TEXT NOT NULL,
	note TEXT NOT NULL,
	policy JSON NOT NULL,
	file_policy JSON NOT NULL,
	PRIMARY KEY (app, version)
);
INSERT INTO "policy_versions" VALUES('app',1,'2027-01-15 08:00:00.000000','file','the config file','','{}','{}');
INSERT INTO "policy_versions" VALUES('other',1,'2027-01-15 08:00:00.000000','file','the config file','','{}','{}');
INSERT INTO "policy_versions" VALUES('app',2,'2027-01-15 08:00:00.000000','console','owner','why','{"order":["paragraph_rank","reject"]}','{}');
CREATE TABLE requests (
	id TEXT NOT NULL,
	holder TEXT NOT NULL,
	state TEXT NOT NULL,
	request_id TEXT NOT NULL,
	started_at DATETIME NOT NULL,
	app TEXT,
	department TEXT,
	endpoint TEXT,
	model TEXT,
	pool TEXT,
	finish_reason TEXT,
	error TEXT,
	user TEXT,
	status INTEGER NOT NULL,
	original_tokens BIGINT,
	input_tokens BIGINT,
	prompt_tokens BIGINT,
	output_tokens BIGINT,
	summary_tokens BIGINT,
	charged_tokens BIGINT,
	reserved_tokens BIGINT,
	timings_ms JSON NOT NULL,
	decisions JSON NOT NULL, chunk_calls INTEGER DEFAULT '0' NOT NULL, nul_chars INTEGER DEFAULT '0' NOT NULL, control_chars INTEGER DEFAULT '0' NOT NULL, replacement_chars INTEGER DEFAULT '0' NOT NULL, repeated_blocks INTEGER DEFAULT '0' NOT NULL, empty BOOLEAN DEFAULT 0 NOT NULL, strategies TEXT, rollouts TEXT, summed BOOLEAN DEFAULT 0 NOT NULL, rule TEXT,
	PRIMARY KEY (id)
);
INSERT INTO "requests" VALUES('app-0','holder','settled','','2027-01-15 08:00:00.000000','app','d','/',NULL,NULL,NULL,NULL,NULL,200,NULL,NULL,300,0,0,300,0,'{}','{}',0,0,0,0,0,0,NULL,NULL,0,NULL);
INSERT INTO "requests" VALUES('app-2','holder','open','','2027-01-15 08:00:00.000000','app','d','/',NULL,'p',NULL,NULL,NULL,200,NULL,90,90,0,0,0,100,'{}','{}',0,0,0,0,0,0,NULL,NULL,0,NULL);
INSERT INTO "requests" VALUES('id_000001','holder','settled','request-1','2026-06-15 12:00:00.000000','old','d','/v1/chat/completions','chat',NULL,'stop',NULL,'用户',200,900,100,100,10,0,110,0,'{}','{}',2,1,2,3,4,1,'head_tail','r',1,'tables/arm 2');
INSERT INTO "requests" VALUES('id_000002','holder','settled','request-2','2026-06-15 12:00:01.000000','old','d','/v1/chat/completions','chat',NULL,NULL,'rate_limit_exceeded',NULL,429,NULL,NULL,0,0,0,0,0,'{}','{}',0,0,0,0,0,0,NULL,NULL,0,NULL);
CREATE TABLE rollups (
	day DATE NOT NULL,
	app TEXT NOT NULL,
	department TEXT NOT NULL,
	endpoint TEXT NOT NULL,
	model TEXT NOT NULL,
	pool TEXT NOT NULL,
	finish_reason TEXT NOT NULL,
	error TEXT NOT NULL,
	requests BIGINT NOT NULL,
	original_tokens BIGINT NOT NULL,
	input_tokens BIGINT NOT NULL,
	prompt_tokens BIGINT NOT NULL,
	output_tokens BIGINT NOT NULL,
	summary_tokens BIGINT NOT NULL,
	charged_tokens BIGINT NOT NULL,
	PRIMARY KEY (day, app, department, endpoint, model, pool, finish_reason, error)
);
INSERT INTO "rollups" VALUES('2026-04-16','old','d','/v1/chat/completions','chat','','stop','',1,0,0,100,10,0,110);
CREATE TABLE router (
	id INTEGER NOT NULL,
	epoch BIGINT NOT NULL,
	last_good_config TEXT, rollups_summed_to DATE,
	PRIMARY KEY (id)
);
INSERT INTO "router" VALUES(1,1,'{"pools":[{"name":"p","urls":["http://127.0.0.1:9000"],"tokenizer":"t","max_inflight_tokens":null}],"models":{"chat":{"pools":["p"]}},"departments":{"d":{}},"apps":[{"app":"app","department":"d","key_sha256":[],"context_budget":{"window":100.0,"window_total_tokens":1000}}]}','9999-12-31');
CREATE TABLE sessions (
	token_sha256 TEXT NOT NULL,
	key_sha256 TEXT NOT NULL,
	person TEXT NOT NULL,
	expires_at DATETIME NOT NULL,
	PRIMARY KEY (token_sha256)
);
INSERT INTO "sessions" VALUES('1111111111111111111111111111111111111111111111111111111111111111','2222222222222222222222222222222222222222222222222222222222222222','night shift','2026-06-16 00:00:00.000000');
CREATE TABLE sums (
	grain INTEGER NOT NULL,
	start BIGINT NOT NULL,
	app TEXT NOT NULL,
	user TEXT NOT NULL,
	department TEXT NOT NULL,
	endpoint TEXT NOT NULL,
	model TEXT NOT NULL,
	finish TEXT NOT NULL,
	error TEXT NOT NULL,
	requests BIGINT NOT NULL,
	charged_tokens BIGINT NOT NULL,
	prompt_tokens BIGINT NOT NULL,
	output_tokens BIGINT NOT NULL,
	summary_tokens BIGINT NOT NULL,
	saved_tokens BIGINT NOT NULL,
	shrunk BIGINT NOT NULL,
	refusals BIGINT NOT NULL,
	errors BIGINT NOT NULL,
	overflows BIGINT NOT NULL,
	over_budget BIGINT NOT NULL,
	throttled BIGINT NOT NULL,
	out_of_quota BIGINT NOT NULL,
	input BIGINT NOT NULL,
	output BIGINT NOT NULL,
	documents BIGINT NOT NULL,
	chunk_calls BIGINT NOT NULL,
	stop BIGINT NOT NULL,
	length BIGINT NOT NULL,
	tool_calls BIGINT NOT NULL,
	content_filter BIGINT NOT NULL,
	empty BIGINT NOT NULL,
	other BIGINT NOT NULL,
	any_nul_chars BIGINT NOT NULL,
	any_control_chars BIGINT NOT NULL,
	any_replacement_chars BIGINT NOT NULL,
	any_repeated_blocks BIGINT NOT NULL,
	empty_nul_chars BIGINT NOT NULL,
	empty_control_chars BIGINT NOT NULL,
	empty_replacement_chars BIGINT NOT NULL,
	empty_repeated_blocks BIGINT NOT NULL,
	PRIMARY KEY (grain, start, app, user, department, endpoint, model, finish, error)
)
 WITHOUT ROWID

;
INSERT INTO "sums" VALUES(1,739722,'','','d','','','','',1,110,100,10,0,0,0,0,0,0,0,0,0,100,10,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0);
INSERT INTO "sums" VALUES(1,739782,'','','d','','','','',1,110,100,10,0,800,1,0,0,0,0,0,0,100,10,1,2,0,0,0,0,1,0,1,1,1,1,1,1,1,1);
INSERT INTO "sums" VALUES(2,739722,'old','','d','','','','',1,110,100,10,0,0,0,0,0,0,0,0,0,100,10,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0);
INSERT INTO "sums" VALUES(2,739782,'old','','d','','','','',1,110,100,10,0,800,1,0,0,0,0,0,0,100,10,1,2,0,0,0,0,1,0,1,1,1,1,1,1,1,1);
INSERT INTO "sums" VALUES(3,739722,'','','','/v1/chat/completions','chat','stop','',1,110,100,10,0,0,0,0,0,0,0,0,0,100,10,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0);
INSERT INTO "sums" VALUES(3,739782,'','','','/v1/chat/completions','chat','empty','',1,110,100,10,0,800,1,0,0,0,0,0,0,100,10,1,2,0,0,0,0,1,0,1,1,1,1,1,1,1,1);
INSERT INTO "sums" VALUES(4,739722,'','','d','/v1/chat/completions','chat','stop','',1,110,100,10,0,0,0,0,0,0,0,0,0,100,10,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0);
INSERT INTO "sums" VALUES(4,739782,'','','d','/v1/chat/completions','chat','empty','',1,110,100,10,0,800,1,0,0,0,0,0,0,100,10,1,2,0,0,0,0,1,0,1,1,1,1,1,1,1,1);
INSERT INTO "sums" VALUES(5,739722,'old','','d','/v1/chat/completions','chat','stop','',1,110,100,10,0,0,0,0,0,0,0,0,0,100,10,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0);
INSERT INTO "sums" VALUES(5,739782,'old','','d','/v1/chat/completions','chat','empty','',1,110,100,10,0,800,1,0,0,0,0,0,0,100,10,1,2,0,0,0,0,1,0,1,1,1,1,1,1,1,1);
INSERT INTO "sums" VALUES(6,739776,'old','用户','d','','','','',1,110,100,10,0,800,1,0,0,0,0,0,0,100,10,1,2,0,0,0,0,1,0,1,1,1,1,1,1,1,1);
INSERT INTO "sums" VALUES(7,739780,'old','用户','d','','','','',1,110,100,10,0,800,1,0,0,0,0,0,0,100,10,1,2,0,0,0,0,1,0,1,1,1,1,1,1,1,1);
INSERT INTO "sums" VALUES(8,739782,'old','用户','d','','','','',1,110,100,10,0,800,1,0,0,0,0,0,0,100,10,1,2,0,0,0,0,1,0,1,1,1,1,1,1,1,1);
INSERT INTO "sums" VALUES(9,1781524800,'','','','','','','',1,110,100,10,0,800,1,0,0,0,0,0,0,100,10,1,2,0,0,0,0,1,0,1,1,1,1,1,1,1,1);
INSERT INTO "sums" VALUES(10,1781524800,'','','d','','','','',1,110,100,10,0,800,1,0,0,0,0,0,0,100,10,1,2,0,0,0,0,1,0,1,1,1,1,1,1,1,1);
INSERT INTO "sums" VALUES(11,1781524800,'old','','d','','','','',1,110,100,10,0,800,1,0,0,0,0,0,0,100,10,1,2,0,0,0,0,1,0,1,1,1,1,1,1,1,1);
CREATE TABLE window_spend (
	app TEXT NOT NULL,
	bucket_end_ms BIGINT NOT NULL,
	tokens BIGINT NOT NULL,
	PRIMARY KEY (app, bucket_end_ms)
);
INSERT INTO "window_spend" VALUES('app',1800000000000,300);
CREATE INDEX ix_requests_started_at ON requests (started_at);
CREATE INDEX ix_requests_unsettled ON requests (state) WHERE state <> 'settled';
CREATE INDEX ix_events_app_at ON events (app, at);
CREATE INDEX ix_events_at ON events (at);
CREATE INDEX ix_requests_app ON requests (app, started_at);
CREATE INDEX ix_requests_request_id ON requests (request_id, started_at);
CREATE INDEX ix_requests_unsummed ON requests (started_at) WHERE NOT summed;
CREATE INDEX ix_requests_refused ON requests (app, started_at) WHERE status BETWEEN 400 AND 498;
CREATE INDEX ix_requests_shrunk ON requests (app, started_at) WHERE input_tokens < original_tokens AND prompt_tokens > 0;
COMMIT;

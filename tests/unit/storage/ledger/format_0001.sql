-- A ledger as the first format stored it. Never edit it: every release must open it.
BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE holders (
	id TEXT NOT NULL,
	last_settlement BIGINT NOT NULL,
	live BOOLEAN NOT NULL,
	seen_at DATETIME NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "holders" VALUES('holder',2,1,'2027-01-02 11:54:33.085639');
CREATE TABLE month_spend (
	department TEXT NOT NULL,
	month TEXT NOT NULL,
	tokens BIGINT NOT NULL,
	PRIMARY KEY (department, month)
);
INSERT INTO "month_spend" VALUES('d','2027-01',300);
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
	decisions JSON NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "requests" VALUES('app-0','holder','settled','','2027-01-15 08:00:00.000000','app','d','/',NULL,NULL,NULL,NULL,NULL,200,NULL,NULL,300,0,0,300,0,'{}','{}');
INSERT INTO "requests" VALUES('app-2','holder','open','','2027-01-15 08:00:00.000000','app','d','/',NULL,'p',NULL,NULL,NULL,200,NULL,90,90,0,0,0,100,'{}','{}');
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
CREATE TABLE router (
	id INTEGER NOT NULL,
	epoch BIGINT NOT NULL,
	last_good_config TEXT,
	PRIMARY KEY (id)
);
INSERT INTO "router" VALUES(1,1,'{"pools":[{"name":"p","urls":["http://127.0.0.1:9000"],"tokenizer":"t","max_inflight_tokens":null}],"models":{"chat":{"pools":["p"]}},"departments":{"d":{}},"apps":[{"app":"app","department":"d","key_sha256":[],"context_budget":{"window":100.0,"window_total_tokens":1000}}]}');
CREATE TABLE window_spend (
	app TEXT NOT NULL,
	bucket_end_ms BIGINT NOT NULL,
	tokens BIGINT NOT NULL,
	PRIMARY KEY (app, bucket_end_ms)
);
INSERT INTO "window_spend" VALUES('app',1800000000000,300);
CREATE INDEX ix_requests_started_at ON requests (started_at);
CREATE INDEX ix_requests_unsettled ON requests (state) WHERE state <> 'settled';
COMMIT;

CREATE TABLE IF NOT EXISTS leasehold_locks (
    name BYTEA PRIMARY KEY,
    version BIGINT NOT NULL,
    expires_ms BIGINT NOT NULL,
    state BYTEA NOT NULL
);
CREATE TABLE IF NOT EXISTS leasehold_values (
    name BYTEA PRIMARY KEY,
    version BIGINT NOT NULL,
    value BYTEA,
    fences BYTEA,
    expires_ms BIGINT
);
CREATE INDEX IF NOT EXISTS leasehold_values_expiry ON leasehold_values (expires_ms)
    WHERE expires_ms IS NOT NULL;
CREATE TABLE IF NOT EXISTS leasehold_receipts (
    name BYTEA PRIMARY KEY,
    outcome BIGINT NOT NULL,
    expires_ms BIGINT NOT NULL
);
CREATE INDEX IF NOT EXISTS leasehold_receipts_expiry ON leasehold_receipts (expires_ms);
CREATE TABLE IF NOT EXISTS leasehold_sales (
    name BYTEA PRIMARY KEY,
    format BIGINT NOT NULL,
    id BIGINT NOT NULL,
    per_buyer BIGINT NOT NULL,
    keep_ms BIGINT NOT NULL,
    items BYTEA NOT NULL
);
CREATE TABLE IF NOT EXISTS leasehold_stock (
    sale BIGINT NOT NULL,
    name BYTEA NOT NULL,
    value BYTEA NOT NULL,
    queue BIGINT,
    due_ms BIGINT,
    PRIMARY KEY (sale, name)
);
CREATE INDEX IF NOT EXISTS leasehold_stock_due ON leasehold_stock (queue, due_ms)
    WHERE queue IS NOT NULL;
INSERT INTO leasehold_locks VALUES (convert_to('backup', 'UTF8'), 1458685990952355709, 4798233771789, convert_to('{"format":1,"token":4798233711772000,"holders":[],"waiters":[]}', 'UTF8'));
INSERT INTO leasehold_locks VALUES (convert_to('billing', 'UTF8'), 8636333840289627104, 4798233771655, convert_to('{"format":1,"token":4798233711628000,"holders":[],"waiters":[]}', 'UTF8'));
INSERT INTO leasehold_locks VALUES (convert_to('deploy', 'UTF8'), 1010399315581579281, 4798233803803, convert_to('{"format":1,"token":4798233711802000,"holders":[["b11c30b5482a9eb948b7762f00effc10","4798233741802 4798233711802000 4798233711802000 0 0 x  {\"host\":\"ci-7\",\"pid\":27110,\"label\":\"release 4.2\"}"]],"waiters":[["07b83d06bab605db75a7b99352930305","4798233743803 4798233713803000 0 0 0 s 64a4ab5d117a302fbad5d9b0c0cb0f84 {\"host\":\"ci-7\",\"pid\":27116,\"label\":\"\"}"]]}', 'UTF8'));
INSERT INTO leasehold_values VALUES (convert_to('config', 'UTF8'), 853170315609069398, convert_to('{"replicas":3}', 'UTF8'), NULL, NULL);
INSERT INTO leasehold_values VALUES (convert_to('seats', 'UTF8'), 94107764391760011, convert_to('98', 'UTF8'), NULL, NULL);
INSERT INTO leasehold_values VALUES (convert_to('invoice', 'UTF8'), 562088812279834901, convert_to('41', 'UTF8'), convert_to('{"format":1,"tokens":{"billing":4798233711628000}}', 'UTF8'), NULL);
INSERT INTO leasehold_values VALUES (convert_to('backup:once.leasehold', 'UTF8'), 254280398169280570, convert_to('{"format":1,"runs":[{"slot":"monday","state":"succeeded","host":"ci-7","pid":27099,"token":4798233711743000,"started_at":"2026-12-25T21:21:51.744Z","ended_at":"2026-12-25T21:21:51.755Z"},{"slot":"tuesday","state":"failed","host":"ci-7","pid":27105,"token":4798233711772000,"started_at":"2026-12-25T21:21:51.773Z","ended_at":"2026-12-25T21:21:51.786Z"}]}', 'UTF8'), NULL, NULL);
INSERT INTO leasehold_sales VALUES (convert_to('spring', 'UTF8'), 1, 343662410030291208, 2, 604800000, convert_to('radio	20	tv	100', 'UTF8'));
INSERT INTO leasehold_stock VALUES (343662410030291208, convert_to('b:ann	radio', 'UTF8'), convert_to('2', 'UTF8'), NULL, NULL);
INSERT INTO leasehold_stock VALUES (343662410030291208, convert_to('b:ann	tv', 'UTF8'), convert_to('1', 'UTF8'), NULL, NULL);
INSERT INTO leasehold_stock VALUES (343662410030291208, convert_to('b:bob	tv', 'UTF8'), convert_to('2', 'UTF8'), NULL, NULL);
INSERT INTO leasehold_stock VALUES (343662410030291208, convert_to('i:radio', 'UTF8'), convert_to('23 0 2', 'UTF8'), NULL, NULL);
INSERT INTO leasehold_stock VALUES (343662410030291208, convert_to('i:tv', 'UTF8'), convert_to('97 2 1', 'UTF8'), NULL, NULL);
INSERT INTO leasehold_stock VALUES (343662410030291208, convert_to('o:cancelled', 'UTF8'), convert_to('C 4798233711728 4798838511728		', 'UTF8'), -343662410030291208, 4798838511728);
INSERT INTO leasehold_stock VALUES (343662410030291208, convert_to('o:held', 'UTF8'), convert_to('H 4798233711714 4798234611714	bob	tv	2', 'UTF8'), 343662410030291208, 4798234611714);
INSERT INTO leasehold_stock VALUES (343662410030291208, convert_to('o:sold', 'UTF8'), convert_to('S 4798233711699 4798838511699	ann	radio	2	tv	1', 'UTF8'), -343662410030291208, 4798838511699);
INSERT INTO leasehold_stock VALUES (343662410030291208, convert_to('r:truck-1', 'UTF8'), convert_to('b5dd76f7a314e174522a32793aa03f4d	radio	5', 'UTF8'), NULL, NULL);

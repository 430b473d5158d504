CREATE TABLE IF NOT EXISTS leasehold_locks (
    name BLOB NOT NULL PRIMARY KEY,
    version INTEGER NOT NULL,
    expires_ms INTEGER NOT NULL,
    state BLOB NOT NULL
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS leasehold_values (
    name BLOB NOT NULL PRIMARY KEY,
    version INTEGER NOT NULL,
    value BLOB,
    fences BLOB,
    expires_ms INTEGER
);
CREATE INDEX IF NOT EXISTS leasehold_values_expiry ON leasehold_values (expires_ms)
    WHERE expires_ms IS NOT NULL;
CREATE TABLE IF NOT EXISTS leasehold_receipts (
    name BLOB NOT NULL PRIMARY KEY,
    outcome INTEGER NOT NULL,
    expires_ms INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS leasehold_receipts_expiry ON leasehold_receipts (expires_ms);
CREATE TABLE IF NOT EXISTS leasehold_sales (
    name BLOB NOT NULL PRIMARY KEY,
    format INTEGER NOT NULL,
    id INTEGER NOT NULL,
    per_buyer INTEGER NOT NULL,
    keep_ms INTEGER NOT NULL,
    items BLOB NOT NULL
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS leasehold_stock (
    sale INTEGER NOT NULL,
    name BLOB NOT NULL,
    value BLOB NOT NULL,
    queue INTEGER,
    due_ms INTEGER,
    PRIMARY KEY (sale, name)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS leasehold_stock_due ON leasehold_stock (queue, due_ms)
    WHERE queue IS NOT NULL;
INSERT INTO leasehold_locks VALUES (CAST('backup' AS BLOB), 1458685990952355709, 4798233771789, CAST('{"format":1,"token":4798233711772000,"holders":[],"waiters":[]}' AS BLOB));
INSERT INTO leasehold_locks VALUES (CAST('billing' AS BLOB), 8636333840289627104, 4798233771655, CAST('{"format":1,"token":4798233711628000,"holders":[],"waiters":[]}' AS BLOB));
INSERT INTO leasehold_locks VALUES (CAST('deploy' AS BLOB), 1010399315581579281, 4798233803803, CAST('{"format":1,"token":4798233711802000,"holders":[["b11c30b5482a9eb948b7762f00effc10","4798233741802 4798233711802000 4798233711802000 0 0 x  {\"host\":\"ci-7\",\"pid\":27110,\"label\":\"release 4.2\"}"]],"waiters":[["07b83d06bab605db75a7b99352930305","4798233743803 4798233713803000 0 0 0 s 64a4ab5d117a302fbad5d9b0c0cb0f84 {\"host\":\"ci-7\",\"pid\":27116,\"label\":\"\"}"]]}' AS BLOB));
INSERT INTO leasehold_values VALUES (CAST('config' AS BLOB), 853170315609069398, CAST('{"replicas":3}' AS BLOB), NULL, NULL);
INSERT INTO leasehold_values VALUES (CAST('seats' AS BLOB), 94107764391760011, CAST('98' AS BLOB), NULL, NULL);
INSERT INTO leasehold_values VALUES (CAST('invoice' AS BLOB), 562088812279834901, CAST('41' AS BLOB), CAST('{"format":1,"tokens":{"billing":4798233711628000}}' AS BLOB), NULL);
INSERT INTO leasehold_values VALUES (CAST('backup:once.leasehold' AS BLOB), 254280398169280570, CAST('{"format":1,"runs":[{"slot":"monday","state":"succeeded","host":"ci-7","pid":27099,"token":4798233711743000,"started_at":"2026-12-25T21:21:51.744Z","ended_at":"2026-12-25T21:21:51.755Z"},{"slot":"tuesday","state":"failed","host":"ci-7","pid":27105,"token":4798233711772000,"started_at":"2026-12-25T21:21:51.773Z","ended_at":"2026-12-25T21:21:51.786Z"}]}' AS BLOB), NULL, NULL);
INSERT INTO leasehold_sales VALUES (CAST('spring' AS BLOB), 1, 343662410030291208, 2, 604800000, CAST('radio	20	tv	100' AS BLOB));
INSERT INTO leasehold_stock VALUES (343662410030291208, CAST('b:ann	radio' AS BLOB), CAST('2' AS BLOB), NULL, NULL);
INSERT INTO leasehold_stock VALUES (343662410030291208, CAST('b:ann	tv' AS BLOB), CAST('1' AS BLOB), NULL, NULL);
INSERT INTO leasehold_stock VALUES (343662410030291208, CAST('b:bob	tv' AS BLOB), CAST('2' AS BLOB), NULL, NULL);
INSERT INTO leasehold_stock VALUES (343662410030291208, CAST('i:radio' AS BLOB), CAST('23 0 2' AS BLOB), NULL, NULL);
INSERT INTO leasehold_stock VALUES (343662410030291208, CAST('i:tv' AS BLOB), CAST('97 2 1' AS BLOB), NULL, NULL);
INSERT INTO leasehold_stock VALUES (343662410030291208, CAST('o:cancelled' AS BLOB), CAST('C 4798233711728 4798838511728		' AS BLOB), -343662410030291208, 4798838511728);
INSERT INTO leasehold_stock VALUES (343662410030291208, CAST('o:held' AS BLOB), CAST('H 4798233711714 4798234611714	bob	tv	2' AS BLOB), 343662410030291208, 4798234611714);
INSERT INTO leasehold_stock VALUES (343662410030291208, CAST('o:sold' AS BLOB), CAST('S 4798233711699 4798838511699	ann	radio	2	tv	1' AS BLOB), -343662410030291208, 4798838511699);
INSERT INTO leasehold_stock VALUES (343662410030291208, CAST('r:truck-1' AS BLOB), CAST('b5dd76f7a314e174522a32793aa03f4d	radio	5' AS BLOB), NULL, NULL);

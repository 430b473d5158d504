CREATE TABLE IF NOT EXISTS leasehold_locks (
    name VARBINARY(640) PRIMARY KEY,
    version BIGINT NOT NULL,
    expires_ms BIGINT NOT NULL,
    state MEDIUMBLOB NOT NULL
) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS leasehold_values (
    name VARBINARY(640) PRIMARY KEY,
    version BIGINT NOT NULL,
    value MEDIUMBLOB,
    fences MEDIUMBLOB,
    expires_ms BIGINT,
    INDEX leasehold_values_expiry (expires_ms)
) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS leasehold_receipts (
    name VARBINARY(64) PRIMARY KEY,
    outcome BIGINT NOT NULL,
    expires_ms BIGINT NOT NULL,
    INDEX leasehold_receipts_expiry (expires_ms)
) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS leasehold_sales (
    name VARBINARY(640) PRIMARY KEY,
    format BIGINT NOT NULL,
    id BIGINT NOT NULL,
    per_buyer BIGINT NOT NULL,
    keep_ms BIGINT NOT NULL,
    items MEDIUMBLOB NOT NULL
) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS leasehold_stock (
    sale BIGINT NOT NULL,
    name VARBINARY(264) NOT NULL,
    value BLOB NOT NULL,
    queue BIGINT,
    due_ms BIGINT,
    PRIMARY KEY (sale, name),
    INDEX leasehold_stock_due (queue, due_ms)
) ENGINE = InnoDB;
INSERT INTO leasehold_locks VALUES ('backup', 1458685990952355709, 4798233771789, '{"format":1,"token":4798233711772000,"holders":[],"waiters":[]}');
INSERT INTO leasehold_locks VALUES ('billing', 8636333840289627104, 4798233771655, '{"format":1,"token":4798233711628000,"holders":[],"waiters":[]}');
INSERT INTO leasehold_locks VALUES ('deploy', 1010399315581579281, 4798233803803, '{"format":1,"token":4798233711802000,"holders":[["b11c30b5482a9eb948b7762f00effc10","4798233741802 4798233711802000 4798233711802000 0 0 x  {\\"host\\":\\"ci-7\\",\\"pid\\":27110,\\"label\\":\\"release 4.2\\"}"]],"waiters":[["07b83d06bab605db75a7b99352930305","4798233743803 4798233713803000 0 0 0 s 64a4ab5d117a302fbad5d9b0c0cb0f84 {\\"host\\":\\"ci-7\\",\\"pid\\":27116,\\"label\\":\\"\\"}"]]}');
INSERT INTO leasehold_values VALUES ('config', 853170315609069398, '{"replicas":3}', NULL, NULL);
INSERT INTO leasehold_values VALUES ('seats', 94107764391760011, '98', NULL, NULL);
INSERT INTO leasehold_values VALUES ('invoice', 562088812279834901, '41', '{"format":1,"tokens":{"billing":4798233711628000}}', NULL);
INSERT INTO leasehold_values VALUES ('backup:once.leasehold', 254280398169280570, '{"format":1,"runs":[{"slot":"monday","state":"succeeded","host":"ci-7","pid":27099,"token":4798233711743000,"started_at":"2026-12-25T21:21:51.744Z","ended_at":"2026-12-25T21:21:51.755Z"},{"slot":"tuesday","state":"failed","host":"ci-7","pid":27105,"token":4798233711772000,"started_at":"2026-12-25T21:21:51.773Z","ended_at":"2026-12-25T21:21:51.786Z"}]}', NULL, NULL);
INSERT INTO leasehold_sales VALUES ('spring', 1, 343662410030291208, 2, 604800000, 'radio	20	tv	100');
INSERT INTO leasehold_stock VALUES (343662410030291208, 'b:ann	radio', '2', NULL, NULL);
INSERT INTO leasehold_stock VALUES (343662410030291208, 'b:ann	tv', '1', NULL, NULL);
INSERT INTO leasehold_stock VALUES (343662410030291208, 'b:bob	tv', '2', NULL, NULL);
INSERT INTO leasehold_stock VALUES (343662410030291208, 'i:radio', '23 0 2', NULL, NULL);
INSERT INTO leasehold_stock VALUES (343662410030291208, 'i:tv', '97 2 1', NULL, NULL);
INSERT INTO leasehold_stock VALUES (343662410030291208, 'o:cancelled', 'C 4798233711728 4798838511728		', -343662410030291208, 4798838511728);
INSERT INTO leasehold_stock VALUES (343662410030291208, 'o:held', 'H 4798233711714 4798234611714	bob	tv	2', 343662410030291208, 4798234611714);
INSERT INTO leasehold_stock VALUES (343662410030291208, 'o:sold', 'S 4798233711699 4798838511699	ann	radio	2	tv	1', -343662410030291208, 4798838511699);
INSERT INTO leasehold_stock VALUES (343662410030291208, 'r:truck-1', 'b5dd76f7a314e174522a32793aa03f4d	radio	5', NULL, NULL);

CREATE TABLE IF NOT EXISTS leasehold_locks (
    name VARBINARY(640) PRIMARY KEY,
    version BIGINT NOT NULL,
    expires_ms BIGINT NOT NULL,
    state MEDIUMBLOB NOT NULL
) ENGINE = InnoDB;
-- The values of update, get and counters. Every write sets a new random version. A NULL value is a
-- missing key, whose row is deleted after expires_ms; a write of a value sets expires_ms to NULL.
CREATE TABLE IF NOT EXISTS leasehold_values (
    name VARBINARY(640) PRIMARY KEY,
    version BIGINT NOT NULL,
    value MEDIUMBLOB,
    fences MEDIUMBLOB,
    expires_ms BIGINT,
    INDEX leasehold_values_expiry (expires_ms)
) ENGINE = InnoDB;
-- Whether a write ran (outcome 1), or was voided before it could (outcome 0), under a random name.
CREATE TABLE IF NOT EXISTS leasehold_receipts (
    name VARBINARY(64) PRIMARY KEY,
    outcome BIGINT NOT NULL,
    expires_ms BIGINT NOT NULL,
    INDEX leasehold_receipts_expiry (expires_ms)
) ENGINE = InnoDB;

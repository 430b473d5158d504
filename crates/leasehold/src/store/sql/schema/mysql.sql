CREATE TABLE IF NOT EXISTS leasehold_locks (
    name VARBINARY(640) PRIMARY KEY,
    version BIGINT NOT NULL,
    expires_ms BIGINT NOT NULL,
    state MEDIUMBLOB NOT NULL
) ENGINE = InnoDB;

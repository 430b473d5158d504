CREATE TABLE IF NOT EXISTS leasehold_locks (
    name BYTEA PRIMARY KEY,
    version BIGINT NOT NULL,
    expires_ms BIGINT NOT NULL,
    state BYTEA NOT NULL
);

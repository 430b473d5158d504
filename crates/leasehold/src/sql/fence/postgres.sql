CREATE TABLE IF NOT EXISTS leasehold_fences (
    name BYTEA PRIMARY KEY,
    format BIGINT NOT NULL,
    token BIGINT NOT NULL,
    exclusive_token BIGINT NOT NULL
);

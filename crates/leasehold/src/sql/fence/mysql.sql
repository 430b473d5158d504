CREATE TABLE IF NOT EXISTS leasehold_fences (
    name VARBINARY(640) PRIMARY KEY,
    format BIGINT NOT NULL,
    token BIGINT NOT NULL,
    exclusive_token BIGINT NOT NULL,
    visits BIGINT NOT NULL,
    visitor_session BIGINT NOT NULL,
    visitor_token BIGINT NOT NULL,
    visitor_shared BIGINT NOT NULL
) ENGINE = InnoDB;

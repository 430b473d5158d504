CREATE TABLE leasehold_fences (
    name BLOB NOT NULL PRIMARY KEY,
    format INTEGER NOT NULL,
    token INTEGER NOT NULL,
    exclusive_token INTEGER NOT NULL
) WITHOUT ROWID;

-- The PostgreSQL store. Neither table is dumped: a restored lease would be a stale one.
--
-- Users and servers reach each table through its parent in the extension's schema (see
-- stored/table_names.sql). A statement on a parent covers its child, with the parent's privileges.

CREATE FOREIGN TABLE snowflake_lease_registry (
    namespace text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    value text COLLATE "C" NOT NULL
) SERVER _snowflake;
COMMENT ON FOREIGN TABLE snowflake_lease_registry
    IS 'Leases of the servers whose snowflake.lease_url names this database';

CREATE TABLE _snowflake.lease_registry (PRIMARY KEY (namespace, key))
    INHERITS (snowflake_lease_registry) WITH (fillfactor = 50);

CREATE FOREIGN TABLE snowflake_lease_incarnation (
    only_row boolean NOT NULL DEFAULT true,
    id uuid NOT NULL DEFAULT pg_catalog.gen_random_uuid()
) SERVER _snowflake;
COMMENT ON FOREIGN TABLE snowflake_lease_incarnation
    IS 'Changes when snowflake_lease_registry may have lost writes';

-- Unlogged on purpose. PostgreSQL empties it after a crash, in a base backup and on a standby,
-- which are the ways in which the registry can come to lack a committed write.
CREATE UNLOGGED TABLE _snowflake.lease_incarnation (PRIMARY KEY (only_row), CHECK (only_row))
    INHERITS (snowflake_lease_incarnation);

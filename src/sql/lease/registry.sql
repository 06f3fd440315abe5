-- The routines of the PostgreSQL store.

CREATE FUNCTION _snowflake.receive(lease snowflake_lease_registry) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO _snowflake.lease_registry VALUES (lease.namespace, lease.key, lease.value)
$$;
CREATE FUNCTION _snowflake.receive(incarnation snowflake_lease_incarnation) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO _snowflake.lease_incarnation VALUES (incarnation.only_row, incarnation.id)
$$;

-- Ends this backend if the transaction's commit takes longer than any leasing server waits.
CREATE FUNCTION _snowflake.limit_commit_wait() RETURNS void
    AS 'MODULE_PATHNAME', 'snowflake_limit_commit_wait' LANGUAGE c VOLATILE;

-- Without a key, reads the namespace. With one, stores `desired` if the key holds `expected`
-- ('' for absent), then reads the key and the guard. The row with no key is the incarnation.
-- Servers of every version call it by this name, in the extension's schema.
CREATE FUNCTION _snowflake_lease_exchange(space text, swap_key text, expected text, desired text)
    RETURNS TABLE (key text, value text)
    LANGUAGE plpgsql
    SET search_path = pg_catalog, pg_temp
    SET lock_timeout = '2s'  -- a caller that has given up leaves no backend waiting
AS $$
DECLARE
    registry text := _snowflake.public_name('snowflake_lease_registry');
    incarnation text := _snowflake.public_name('snowflake_lease_incarnation');
    has_incarnation boolean;
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    IF current_setting('synchronous_standby_names') <> '' THEN
        PERFORM _snowflake.limit_commit_wait();
    END IF;
    EXECUTE format('SELECT EXISTS (SELECT FROM %s)', incarnation) INTO has_incarnation;
    IF NOT has_incarnation THEN
        BEGIN
            EXECUTE format('INSERT INTO %s DEFAULT VALUES', incarnation);
        EXCEPTION WHEN unique_violation THEN  -- another server was first
        END;
    END IF;

    IF swap_key IS NOT NULL AND expected = '' THEN
        BEGIN
            EXECUTE format('INSERT INTO %s VALUES ($1, $2, $3)', registry) USING space, swap_key, desired;
        EXCEPTION WHEN unique_violation THEN  -- the reply shows who has the key
        END;
    ELSIF swap_key IS NOT NULL THEN
        EXECUTE format('UPDATE %s SET value = $4 WHERE namespace = $1 AND key = $2 AND value = $3', registry)
        USING space, swap_key, expected, desired;
    END IF;

    RETURN QUERY EXECUTE format(
        'SELECT NULL::text, id::text FROM %s UNION ALL '
        'SELECT key, value FROM %s WHERE namespace = $1 AND ($2 IS NULL OR key IN ($2, ''guard''))',
        incarnation, registry)
    USING space, swap_key;
END
$$;

-- The claim: the right to drive the migration of a table, which one session has at a time. It blocks nothing else.

CREATE FUNCTION _snowflake.try_claim(rel regclass, past_commit boolean) RETURNS boolean
    AS 'MODULE_PATHNAME_migrate', 'snowflake_try_claim' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.release_claim(rel regclass) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_release_claim' LANGUAGE c STRICT;

-- A claim that is taken past_commit lasts until release_claims(), an error or the end of the session. It waits a
-- moment, for the backend of a client that has just been stopped.
CREATE FUNCTION _snowflake.claim(tables regclass[], past_commit boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tbl regclass;
    deadline timestamptz := clock_timestamp() + interval '600 ms';
BEGIN
    FOR tbl IN SELECT DISTINCT unnest(tables) ORDER BY 1 LOOP
        PERFORM _snowflake.check_table(tbl, NULL);
        PERFORM _snowflake.require_read_committed();
        WHILE NOT _snowflake.try_claim(tbl, past_commit) LOOP
            IF clock_timestamp() > deadline THEN
                RAISE object_not_in_prerequisite_state USING
                    MESSAGE = format('another session is already running the migration of %s', tbl),
                    DETAIL = format('It is process %s.', _snowflake.claimant(tbl)),
                    HINT = 'Watch it in snowflake_migrations, or stop it and run this again.';
            END IF;
            PERFORM pg_sleep(0.03);
        END LOOP;
    END LOOP;
END
$$;

CREATE FUNCTION _snowflake.release_claims(tables regclass[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.release_claim(tbl) FROM (SELECT DISTINCT unnest(tables)) claimed(tbl);
END
$$;

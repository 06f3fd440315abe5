-- Citus may plan a statement before the library has loaded: see src/pg/planner/replan.h. So a database that has Citus
-- loads it as a client connects, from PostgreSQL 17 on. Other databases do not pay for that.

-- A failure here would keep everyone out of the database.
CREATE FUNCTION _snowflake.load_library() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF _snowflake.has_citus() THEN
        PERFORM _snowflake.is_settled(now(), now());
    END IF;
EXCEPTION WHEN OTHERS THEN
    RETURN;
END
$$;

CREATE FUNCTION _snowflake.admit_connections() RETURNS void
AS 'MODULE_PATHNAME', 'snowflake_admit_connections' LANGUAGE c;

CREATE FUNCTION _snowflake.load_at_login(joins_extension boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET citus.enable_ddl_propagation = off AS $$
BEGIN
    IF _snowflake.has_citus() AND current_setting('server_version_num')::int >= 170000
       AND NOT EXISTS (SELECT FROM pg_event_trigger t WHERE t.evtname = 'snowflake_load_at_login')
    THEN
        PERFORM 'PRAGMA:disable:check';
        EXECUTE 'CREATE EVENT TRIGGER snowflake_load_at_login ON login EXECUTE FUNCTION _snowflake.load_library()';
        PERFORM _snowflake.admit_connections();
        IF joins_extension THEN
            EXECUTE 'ALTER EXTENSION snowflake ADD EVENT TRIGGER snowflake_load_at_login';
        END IF;
    END IF;
END
$$;

CREATE FUNCTION _snowflake.notice_citus() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_event_trigger_ddl_commands() c
               WHERE c.command_tag = 'CREATE EXTENSION' AND c.object_identity = 'citus')
    THEN
        PERFORM _snowflake.load_at_login(joins_extension => true);
    END IF;
END
$$;
CREATE EVENT TRIGGER snowflake_notice_citus ON ddl_command_end WHEN TAG IN ('CREATE EXTENSION')
    EXECUTE FUNCTION _snowflake.notice_citus();

DO $$
BEGIN
    IF _snowflake.has_citus() THEN
        PERFORM _snowflake.load_at_login(joins_extension => false);
    END IF;
END
$$;

-- Puts our objects' privileges right, whatever default privileges or a restore made of them. Each run of the file
-- does that, and so does snowflake_set_worker().

CREATE FUNCTION _snowflake.grantee_name(grantee oid) RETURNS text
LANGUAGE sql STABLE RETURN CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END;

-- The roles whose rights on the guarded functions came from a grant that did not name them. Release 0.2.0 had no
-- snowflake_blanket_grants(), so there the other functions tell: such a role has them all, or has some and would get
-- any new one.
CREATE FUNCTION _snowflake.blanket_grantees(new_routines oid[]) RETURNS oid[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    blanket oid := (_snowflake.guarded('snowflake_blanket_grants')).oid;
BEGIN
    IF blanket <> ALL (new_routines) THEN
        RETURN ARRAY(SELECT _snowflake.grantees(blanket));
    END IF;
    RETURN ARRAY(
        WITH ordinary AS (
            SELECT r.routine FROM _snowflake.public_routines() r
            WHERE NOT r.is_guarded AND r.routine <> ALL (new_routines))
        SELECT grantee FROM ordinary o, _snowflake.grantees(o.routine) grantee GROUP BY grantee
        HAVING count(DISTINCT o.routine) = (SELECT count(*) FROM ordinary)
            OR grantee IN (SELECT _snowflake.grantees(blanket)));
END
$$;

CREATE FUNCTION _snowflake.close_guarded_routines(new_routines oid[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    blanket_grantees oid[] := _snowflake.blanket_grantees(new_routines);
    g record;
BEGIN
    FOR g IN
        SELECT r.routine::regprocedure, r.name, grantee, r.routine = ANY (new_routines) AS is_new
        FROM _snowflake.public_routines() r, _snowflake.grantees(r.routine) grantee
        WHERE r.is_guarded AND (r.routine = ANY (new_routines) OR grantee = ANY (blanket_grantees)) ORDER BY 2, 3
    LOOP
        EXECUTE format('REVOKE ALL ON FUNCTION %s FROM %s CASCADE', g.routine, _snowflake.grantee_name(g.grantee));
        IF NOT g.is_new AND g.grantee <> 0 AND g.name <> 'snowflake_blanket_grants' THEN
            RAISE NOTICE 'revoked EXECUTE on % from %', g.routine, g.grantee::regrole
                USING DETAIL = 'It seems to have come from default privileges, or a GRANT ON ALL FUNCTIONS.',
                HINT = 'If the role needs the function, grant it by name.';
        END IF;
    END LOOP;
END
$$;

-- Reading stays, since a role that makes backups needs it. Nobody grants a right to change commit_flush by name.
CREATE FUNCTION _snowflake.close_internals() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g record;
BEGIN
    FOR g IN
        WITH held AS (
            SELECT c.oid::regclass AS rel, c.relowner, a.grantee, a.privilege_type
            FROM pg_class c, aclexplode(c.relacl) a
            WHERE c.relnamespace = '_snowflake'::regnamespace AND a.grantee <> c.relowner
                AND a.privilege_type <> 'SELECT')
        SELECT h.privilege_type AS privilege, h.rel::text AS object, h.grantee FROM held h
        WHERE h.grantee IN (SELECT l.grantee FROM held l WHERE l.rel = '_snowflake.commit_flush'::regclass)
            OR h.grantee IN (SELECT a.grantee FROM pg_default_acl d, aclexplode(d.defaclacl) a
                             WHERE d.defaclrole = h.relowner AND d.defaclnamespace IN (0, '_snowflake'::regnamespace)
                                 AND d.defaclobjtype IN ('r', 'S') AND a.privilege_type = h.privilege_type)
        UNION ALL
        SELECT a.privilege_type, 'SCHEMA _snowflake', a.grantee FROM pg_namespace n, aclexplode(n.nspacl) a
        WHERE n.nspname = '_snowflake' AND a.privilege_type = 'CREATE'
            AND a.grantee NOT IN (SELECT n.nspowner UNION SELECT p.proowner FROM pg_proc p WHERE p.pronamespace = n.oid)
    LOOP
        EXECUTE format('REVOKE %s ON %s FROM %s CASCADE', g.privilege, g.object, _snowflake.grantee_name(g.grantee));
    END LOOP;
END
$$;

-- A public routine that was there before keeps what its owner has revoked. But nobody revokes an internal one, so if
-- that is closed, restrictive default privileges closed them all.
CREATE FUNCTION _snowflake.open_ordinary_use(new_routines oid[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    all_were_closed boolean := NOT has_function_privilege('public', '_snowflake.parse(text)', 'EXECUTE');
    what text;
BEGIN
    FOR what IN
        SELECT format('EXECUTE ON ROUTINE %s', r.routine::regprocedure) FROM _snowflake.public_routines() r
        WHERE NOT r.is_guarded AND (all_were_closed OR r.routine = ANY (new_routines))
        UNION ALL
        SELECT format('USAGE ON TYPE %s', t.oid::regtype) FROM pg_type t
        WHERE t.oid IN (_snowflake.layout_type(), '_snowflake.parts'::regtype)
            AND NOT has_type_privilege('public', t.oid, 'USAGE')
        UNION ALL
        SELECT format('SELECT ON %s.snowflake_status', t.typnamespace::regnamespace) FROM pg_type t
        WHERE t.oid = _snowflake.layout_type()
    LOOP
        EXECUTE format('GRANT %s TO PUBLIC', what);
    END LOOP;
    -- Queries call the internals without naming them. Each runs with the caller's rights, or checks them, or is
    -- harmless.
    GRANT USAGE ON SCHEMA _snowflake TO PUBLIC;
    -- Citus refuses to pass this grant on, but sends a function's grants with the function.
    PERFORM _snowflake.run_ddl('GRANT EXECUTE ON ALL ROUTINES IN SCHEMA _snowflake TO PUBLIC', everywhere => false);
    GRANT SELECT ON _snowflake.own_state, _snowflake.announcements, _snowflake.old_key_records TO PUBLIC;
    GRANT INSERT, UPDATE (older_than) ON _snowflake.old_key_records TO PUBLIC;  -- its trigger checks each row
    -- lastval() needs SELECT. A script over all sequences then sees this one and sets it, which does no harm.
    GRANT SELECT, UPDATE ON SEQUENCE _snowflake.last_id TO PUBLIC;
END
$$;

-- `new_routines` are those that this transaction made, which nobody can have granted or revoked by name.
CREATE FUNCTION _snowflake.set_privileges(new_routines oid[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.close_guarded_routines(new_routines);
    PERFORM _snowflake.close_internals();
    PERFORM _snowflake.open_ordinary_use(new_routines);
END
$$;

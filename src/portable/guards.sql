-- Who may choose a worker number, give one, or reset the clock. README.md has the rule.

CREATE FUNCTION snowflake_blanket_grants() RETURNS void LANGUAGE sql BEGIN ATOMIC END;
COMMENT ON FUNCTION snowflake_blanket_grants() IS
    'Does nothing. A role that may run it got the guarded functions from a grant that did not name them. Revoke it '
    'only together with those';

-- Our routines outside _snowflake. install.sql lists their names.
CREATE FUNCTION _snowflake.public_routines() RETURNS TABLE (routine oid, name name, is_guarded boolean)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT p.oid, p.proname,
        p.proname IN ('snowflake_set_worker', 'snowflake_reset_clock', 'snowflake_blanket_grants')
            OR p.proname = 'snowflake_nextval' AND p.pronargs = 2
    FROM pg_type t JOIN pg_proc p ON p.pronamespace = t.typnamespace
    WHERE t.oid = _snowflake.layout_type() AND p.proname = ANY (_snowflake.public_names())
        AND EXISTS (SELECT FROM pg_proc ours  -- not a stranger's function of the same name
                    WHERE ours.proowner = p.proowner AND (ours.pronamespace = '_snowflake'::regnamespace
                        OR (ours.pronamespace, ours.proname, ours.pronargs)
                            = (p.pronamespace, 'snowflake_blanket_grants', 0)));
END
$$;

-- IMMUTABLE so that a caller looks it up once.
CREATE FUNCTION _snowflake.guarded(name name) RETURNS pg_proc
LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    SELECT p FROM _snowflake.public_routines() r JOIN pg_proc p ON p.oid = r.routine
    WHERE r.is_guarded AND r.name = guarded.name ORDER BY r.routine;
END;

-- Those besides its owner that have been granted a routine. 0 is PUBLIC.
CREATE FUNCTION _snowflake.grantees(routine oid) RETURNS SETOF oid
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT a.grantee FROM pg_proc p, aclexplode(coalesce(p.proacl, acldefault('f', p.proowner))) a
    WHERE p.oid = routine AND a.grantee <> p.proowner;
END;

CREATE FUNCTION _snowflake.check_granted(name name) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    guarded pg_proc := _snowflake.guarded(name);
    blanket pg_proc := _snowflake.guarded('snowflake_blanket_grants');
BEGIN
    IF pg_has_role(guarded.proowner, 'USAGE') OR EXISTS (
        SELECT FROM (SELECT _snowflake.grantees(guarded.oid) EXCEPT SELECT _snowflake.grantees(blanket.oid)) g (id)
        WHERE CASE g.id WHEN 0 THEN true ELSE pg_has_role(g.id, 'USAGE') END)
    THEN
        RETURN true;
    END IF;
    RAISE insufficient_privilege USING MESSAGE = format('permission denied for function %s', name),
        DETAIL = 'Only a GRANT that names it counts, and not default privileges or one ON ALL FUNCTIONS.',
        HINT = format('As its owner, run: %sGRANT EXECUTE ON FUNCTION %s TO %I', (
            SELECT 'REVOKE ALL ON FUNCTION ' || string_agg(r.routine::regprocedure::text, ', ')
                || format(' FROM %I; ', current_user)
            FROM _snowflake.public_routines() r
            WHERE r.is_guarded AND current_user IN (SELECT pg_get_userbyid(_snowflake.grantees(blanket.oid)))),
            guarded.oid::regprocedure, current_user);
END
$$;

-- check_granted(), with no query in the usual cases. It runs for each ID, so it has no operator and no bare name.
CREATE FUNCTION _snowflake.check_may_choose_worker() RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN pg_catalog.pg_has_role((_snowflake.guarded('snowflake_nextval')).proowner, 'USAGE')
        OR pg_catalog.has_function_privilege((_snowflake.guarded('snowflake_nextval')).oid, 'EXECUTE')
            AND NOT pg_catalog.has_function_privilege((_snowflake.guarded('snowflake_blanket_grants')).oid, 'EXECUTE')
        OR _snowflake.check_granted('snowflake_nextval');
END
$$;

-- A SECURITY DEFINER function cannot see its caller, but its arguments' types are checked with the caller's rights.
-- An outer join gives a NULL of any type unchecked, so a NULL must open nothing.
-- A reset that drops every function takes the checks, and leaves the types.
DO $$
DECLARE
    guard record;
BEGIN
    FOR guard IN SELECT * FROM (VALUES
        ('_snowflake.chosen_worker', 'int', 'VALUE IS NULL OR _snowflake.check_may_choose_worker()'),
        ('_snowflake.new_worker', 'int', '_snowflake.check_granted(''snowflake_set_worker'')'),
        ('_snowflake.reset_permit', 'boolean', '_snowflake.check_granted(''snowflake_reset_clock'')')
    ) g (name, base, condition) LOOP
        IF to_regtype(guard.name) IS NULL THEN
            EXECUTE format('CREATE DOMAIN %s AS %s', guard.name, guard.base);
        END IF;
        IF NOT EXISTS (SELECT FROM pg_constraint c WHERE c.contypid = to_regtype(guard.name)) THEN
            EXECUTE format('ALTER DOMAIN %s ADD CHECK (%s)', guard.name, guard.condition);
        END IF;
    END LOOP;
END
$$;

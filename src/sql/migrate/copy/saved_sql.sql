-- Makes sure that the statements which a plan has saved still mean what they did.
--
-- Their text names objects that no lock of the migration protects: types, labels, operators, roles and more. So just
-- before the swap takes its locks, every definition is captured again, and must give the same text. That leaves the
-- swap itself, across which the names that the definitions refer to must stay the same.

CREATE FUNCTION _snowflake.require_same_statements(plan _snowflake.copy_plan) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m _snowflake.migration := plan.m;
    changed text;
BEGIN
    m.dependants := _snowflake.captured(m.job, m.changes, m.dependants);
    SELECT min(s.object) INTO changed
    FROM unnest(_snowflake.swap_steps(m, has_copies => plan.sources <> '{}')) s, unnest(s.statements) statement
    WHERE md5(statement) NOT IN (SELECT md5(unnest(saved.statements))
                                 FROM unnest(plan.drop_steps || plan.alter_steps || plan.last_steps) saved);
    IF changed IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the definition of %s has changed during the migration', changed),
            HINT = 'Run it again when no other schema change is going on.';
    END IF;
END
$$;

-- What the statements can name, other than the `watched` objects and their parts, which the swap locks and changes.
CREATE FUNCTION _snowflake.named_objects(m _snowflake.migration, watched oid[]) RETURNS _snowflake.address[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH defined(classid, objid, objsubid) AS MATERIALIZED (
        SELECT d.classid::oid, d.objid, 0 FROM unnest(m.dependants) d
        UNION  -- a view's rule, and a constraint's index
        SELECT part.classid, part.objid, 0
        FROM unnest(m.dependants) d
        JOIN pg_depend part ON (part.refclassid, part.refobjid, part.deptype) = (d.classid, d.objid, 'i')
        UNION
        SELECT 'pg_class'::regclass, c.rel, unnest(ARRAY[0, c.attnum]) FROM unnest(m.changes) c
        UNION
        SELECT x.tableoid, x.oid, 0
        FROM unnest(m.changes) c JOIN pg_attrdef x ON (x.adrelid, x.adnum) = (c.rel, c.attnum)
    )
    SELECT _snowflake.referents(ARRAY(SELECT ROW(o.*)::_snowflake.address FROM defined o),
                                _snowflake.stamped_ids(watched))
        || ARRAY(SELECT ROW(s.refclassid, s.refobjid, 0)::_snowflake.address  -- roles and tablespaces
                 FROM defined o JOIN pg_shdepend s ON (s.classid, s.objid) = (o.classid, o.objid)
                 WHERE s.dbid = (SELECT d.oid FROM pg_database d WHERE d.datname = current_database())
                 UNION
                 SELECT ROW('pg_authid'::regclass, r.oid, 0)::_snowflake.address
                 FROM pg_roles r WHERE r.rolname = current_user)
$$;

-- It fails as for a lock, so that the swap is tried again, and the definitions are compared again.
CREATE FUNCTION _snowflake.require_same_names(objects _snowflake.address[], stamp text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF _snowflake.names_stamp(objects) <> stamp THEN
        RAISE lock_not_available USING MESSAGE = 'an object that the migration refers to changed during the swap',
            DETAIL = 'The swap was rolled back.', HINT = 'Run it again when no other schema change is going on.';
    END IF;
END
$$;

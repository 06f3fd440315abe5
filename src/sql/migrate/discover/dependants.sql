-- Puts together all that a job will touch.

CREATE FUNCTION _snowflake.capture(d _snowflake.dependant) RETURNS _snowflake.dependant
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    d.create_sql := NULL;  -- which it may have from an earlier capture, and which are added to
    d.settings_sql := NULL;
    CASE d.kind
    WHEN 'index', 'key', 'exclusion' THEN d := _snowflake.capture_index(d);
    WHEN 'view', 'materialized view' THEN d := _snowflake.capture_view(d);
    WHEN 'foreign key' THEN d := _snowflake.capture_foreign_key(d);
    WHEN 'check' THEN d := _snowflake.capture_check(d);
    WHEN 'function' THEN d := _snowflake.capture_function(d);
    WHEN 'trigger' THEN d := _snowflake.capture_trigger(d);
    WHEN 'rule' THEN d := _snowflake.capture_rule(d);
    WHEN 'policy' THEN d := _snowflake.capture_policy(d);
    WHEN 'default' THEN d := _snowflake.capture_default(d);
    WHEN 'statistics' THEN d := _snowflake.capture_statistics(d);
    WHEN 'publication' THEN d := _snowflake.capture_publication(d);
    ELSE
        d.blocker_code := 'unsupported_dependant';
        d.blocker := CASE WHEN d.classid = 'pg_class'::regclass
            THEN 'it is generated from the key, or has the type of a view that uses the key, and could not be '
                 'put back in its place; drop it first and add it again afterwards'
            ELSE 'it depends on the key and cannot be re-created; drop it first and create it again afterwards' END;
    END CASE;
    d.create_sql := array_remove(d.create_sql, NULL);
    d.settings_sql := array_remove(d.settings_sql, NULL);
    RETURN d;
END
$$;

-- Whether merely parsing a statement can run a domain's check, as with '{1}'::positive[].
CREATE FUNCTION _snowflake.has_checked_literal(statement text) RETURNS boolean
    AS 'MODULE_PATHNAME_migrate', 'snowflake_has_checked_literal' LANGUAGE c STABLE STRICT;

-- Whether the caller must not parse these statements, but leave that to their owner.
CREATE FUNCTION _snowflake.is_for_owner_only(statements text[], owner oid) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
BEGIN
    RETURN pg_get_userbyid(owner) <> current_user
       AND EXISTS (SELECT FROM unnest(statements) s WHERE _snowflake.has_checked_literal(s));
END
$$;

-- Making an index takes the CREATE privilege on its schema, which a table's owner may lack. ALTER
-- TABLE rebuilds one without it, and for an unpartitioned table forgets only its settings. But it
-- parses the definition as the caller. Citus and TimescaleDB cannot make a key from an index. Citus would undistribute
-- a table that loses its foreign key, and TimescaleDB validates no check where compression is enabled.
CREATE FUNCTION _snowflake.is_left_to_rewrite(d _snowflake.dependant) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF d.kind = ANY (CASE _snowflake.stored_by(d.rel) WHEN 'citus' THEN '{index,key,exclusion,foreign key}'::text[]
                                                      WHEN 'timescaledb' THEN '{index,key,exclusion,check}' END)
    THEN
        RETURN true;
    END IF;
    RETURN d.kind IN ('index', 'key', 'exclusion') AND d.drop_sql IS NOT NULL AND EXISTS (
        SELECT FROM pg_class c
        WHERE c.oid = d.rel AND c.relkind = 'r' AND NOT has_schema_privilege(c.relnamespace, 'CREATE'))
        AND NOT _snowflake.is_for_owner_only(d.create_sql, d.owner);
END
$$;

-- Whether a column has the row type of one of some relations. A copy of it would stop that relation being dropped.
CREATE FUNCTION _snowflake.stores_rows_of(view regclass, relations oid[]) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_attribute a JOIN pg_type t ON a.atttypid IN (t.oid, t.typarray)
                   WHERE a.attrelid = view AND t.typrelid = ANY (relations))
$$;

-- Some dependants with their SQL. The settings are those that change how PostgreSQL prints a
-- definition; _snowflake.run pins those that change how it reads one.
CREATE FUNCTION _snowflake.captured(
    job _snowflake.job, changes _snowflake.column_change[], objects _snowflake.dependant[])
RETURNS _snowflake.dependant[] LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET lock_timeout = 0
SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC SET extra_float_digits = 3
SET bytea_output = hex SET standard_conforming_strings = on SET quote_all_identifiers = off AS $$
DECLARE
    relations oid[] := ARRAY(SELECT DISTINCT o.rel FROM unnest(objects) o);
    remapped_keys int[] := ARRAY(SELECT DISTINCT unnest(c.key_numbers) FROM unnest(changes) c WHERE c.remaps);
    new_defaults jsonb;  -- by view
    replaced oid[];
    d _snowflake.dependant;
    captured _snowflake.dependant[] := '{}'::_snowflake.dependant[];
BEGIN
    PERFORM set_config('lock_timeout', job.lock_timeout, true);
    WITH following AS (SELECT * FROM _snowflake.following_defaults(job))
    SELECT (SELECT jsonb_object_agg(view::oid, statements)
            FROM (SELECT view, array_agg(set_sql ORDER BY set_sql) FROM following GROUP BY view) v(view, statements)),
           ARRAY(SELECT default_id FROM following)
    INTO new_defaults, replaced;
    FOREACH d IN ARRAY objects LOOP
        CONTINUE WHEN d.kind = 'default' AND d.objid = ANY (replaced);
        d := _snowflake.capture(d);
        IF _snowflake.is_left_to_rewrite(d) THEN
            d.drop_sql := NULL;
            d.create_sql := NULL;
            d.constrain_sql := NULL;
            d.validate_sql := NULL;
            d.attach_sql := NULL;
        END IF;
        IF d.kind = 'view' THEN
            d.settings_sql := d.settings_sql || ARRAY(SELECT jsonb_array_elements_text(new_defaults->d.rel::oid::text));
        END IF;
        -- A materialized view keeps its rows if it can, so that a snapshot stays the one that it was.
        IF d.contents IS NOT NULL AND NOT d.key_numbers && remapped_keys
           AND NOT _snowflake.stores_rows_of(d.rel, relations)
           AND EXISTS (SELECT FROM pg_class c JOIN pg_am am ON am.oid = c.relam
                       WHERE c.oid = d.rel AND am.amhandler = 'heap_tableam_handler'::regproc)
        THEN
            d.contents := 'keep';
        END IF;
        captured := captured || d;
    END LOOP;
    RETURN captured;
EXCEPTION WHEN lock_not_available THEN
    PERFORM _snowflake.report_unreadable();
    RETURN NULL;
END
$$;

CREATE FUNCTION _snowflake.dependants(job _snowflake.job, changes _snowflake.column_change[])
RETURNS _snowflake.dependant[] LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.captured(job, changes, _snowflake.dependant_objects(changes))
$$;

-- Without with_sql it locks none of the user's relations, and so can tell what to lock. `family` is
-- for a caller that has adjusted it.
CREATE FUNCTION _snowflake.discover(
    job _snowflake.job, with_sql boolean DEFAULT true, family _snowflake.member[] DEFAULT NULL)
RETURNS _snowflake.migration LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m _snowflake.migration;
BEGIN
    m.job := job;
    m.family := coalesce(family, _snowflake.family(job));
    m.changes := _snowflake.column_changes(job, m.family);
    m.dependants := CASE WHEN with_sql THEN _snowflake.dependants(job, m.changes)
                         ELSE _snowflake.dependant_objects(m.changes) END;
    RETURN m;
END
$$;

-- Whether a table's partitions have room for new IDs, and let its identity change.

-- A column that is about to get its first IDs, in a table with partitions or children.
CREATE TYPE _snowflake.split_column AS (
    member   _snowflake.member,
    layout   @extschema@.snowflake_layout,
    first_id bigint,
    next_key numeric    -- what the old sequence would give next; NULL if that is not known
);

CREATE FUNCTION _snowflake.split_columns(m _snowflake.migration) RETURNS SETOF _snowflake.split_column
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT f, k.layout, _snowflake.min_id(greatest(i.epoch, least(now(), i.last_instant)), k.layout),
           (SELECT min(_snowflake.next_value(s.seq)) FROM _snowflake.key_sequences(k.tbl, k.col) s)
    FROM unnest(m.family) f JOIN unnest((m.job).keys) k ON k.number = f.key_number
    JOIN pg_class c ON c.oid = f.rel, _snowflake.layout_info(k.layout) i
    WHERE (m.job).activate AND NOT k.generates AND NOT f.is_array AND (c.relkind = 'p' OR c.relhassubclass)
$$;

-- The columns that a table is partitioned by, alone or in an expression.
CREATE FUNCTION _snowflake.partitioning_columns(rel regclass) RETURNS SETOF name
LANGUAGE sql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    SELECT a.attname FROM pg_depend d JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.objid, d.objsubid)
    WHERE (d.classid, d.objid, d.refclassid, d.refobjid, d.deptype)
        = ('pg_class'::regclass, rel, 'pg_class'::regclass, rel, 'i')
$$;

-- The condition for a row to belong in a table. A NULL in the row stands for any value, so the tests for NULL
-- are made to give "unknown" for it, as the comparisons do.
CREATE FUNCTION _snowflake.partition_condition(rel regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
SET DateStyle = ISO SET extra_float_digits = 3 AS $$
    SELECT coalesce(string_agg(CASE token[1] WHEN ' IS NOT NULL' THEN ' IS NOT NULL OR NULL'
                                             WHEN ' IS NULL' THEN ' IS NULL AND NULL' ELSE token[1] END,
                               '' ORDER BY place), 'true')
    FROM regexp_matches(pg_get_partition_constraintdef(rel), '"[^"]*"|''[^'']*''| IS NOT NULL| IS NULL|[^"'' ]+| ', 'g')
         WITH ORDINALITY t(token, place)
$$;

-- Whether a row with this key would reach f's table, and fit none of its partitions but the default. The other
-- columns may hold anything. If the table is partitioned by those too, as by (tenant, id), rows that it has are
-- tried as well, since one tenant can have room and another none.
CREATE FUNCTION _snowflake.lacks_partition(f _snowflake.member, id numeric) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on SET jit = off AS $$
DECLARE
    partitions regclass[] := ARRAY(
        SELECT i.inhrelid FROM pg_inherits i JOIN pg_partitioned_table p ON p.partrelid = i.inhparent
        WHERE i.inhparent = f.rel AND i.inhrelid <> p.partdefid ORDER BY i.inhrelid DESC);
    columns text;
    rows text;
BEGIN
    SELECT string_agg(CASE a.attname WHEN f.col THEN format('%L::%s AS %I', id, f.base_type, f.col)
                          WHEN CASE WHEN f.when_value IS NOT NULL THEN f.when_col END
                          THEN format('%L::%s AS %I', f.when_value, _snowflake.base_of(a.atttypid), a.attname)
                          ELSE quote_ident(a.attname) END, ', ')
    INTO columns FROM pg_attribute a
    WHERE a.attrelid = f.rel
      AND a.attname IN (SELECT _snowflake.partitioning_columns(above) FROM pg_partition_ancestors(f.rel) above);
    rows := concat(format('SELECT %s FROM (SELECT) one LEFT JOIN ONLY %s ON false', columns, f.rel), (
        SELECT string_agg(format(' UNION ALL (SELECT %s FROM %s LIMIT 1)', columns, part), '')
        FROM unnest(partitions[:100]) part
        WHERE _snowflake.is_readable(part) AND (SELECT count(*) > 1 FROM _snowflake.partitioning_columns(f.rel))));
    RETURN EXISTS (SELECT FROM _snowflake.run_on_all_rows(format(
        'SELECT true FROM (%s OFFSET 0) tried WHERE (%s) IS NOT FALSE AND (%s) IS FALSE LIMIT 1',
        rows, _snowflake.partition_condition(f.rel),
        (SELECT coalesce(string_agg('(' || _snowflake.partition_condition(part) || ')', ' OR '), 'false')
         FROM unnest(partitions) part))) r(found boolean));
EXCEPTION WHEN numeric_value_out_of_range OR datetime_field_overflow THEN  -- in a partition key's expression
    RETURN NULL;
END
$$;

-- Adds partitions by time where the table allows it, and otherwise a default partition that gives no more than it.
CREATE FUNCTION _snowflake.more_partitions_sql(s _snowflake.split_column) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE
        WHEN p.partstrat = 'r' AND p.partnatts = 1 AND p.partattrs[0] = a.attnum AND a.atttypid = 'int8'::regtype
        THEN format('SELECT %s(%L, ''1 month'', now(), now() + interval ''1 year'', layout => %L)',
                    _snowflake.public_name('snowflake_create_partitions'), c.oid::regclass, s.layout)
        WHEN p.partdefid = 0
        THEN array_to_string(
            format('CREATE TABLE %s PARTITION OF %s DEFAULT', child, c.oid::regclass)
            || _snowflake.privileges_sql('TABLE ' || child, c.relacl, c.relowner, 'r', c.relnamespace)
            || CASE WHEN c.relrowsecurity THEN format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', child) END
            || CASE WHEN c.relforcerowsecurity THEN format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', child) END,
            E';\n') END
    FROM pg_partitioned_table p JOIN pg_class c ON c.oid = p.partrelid JOIN pg_attribute a ON a.attrelid = c.oid,
         format('%s.%I', c.relnamespace::regnamespace,
                substr((repeat('_', 20) || c.relname)::name::text, 21) || '_default_' || c.oid) child
    WHERE c.oid = (s.member).rel AND a.attnum = (s.member).attnum
$$;

-- A column whose type changes is left to the blocker partition_key. A list that lacks the next old key too is
-- one that gets a partition for each new parent, and can go on so.
CREATE FUNCTION _snowflake.room_findings(s _snowflake.split_column) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    f _snowflake.member := s.member;
    p pg_partitioned_table := (SELECT t FROM pg_partitioned_table t WHERE t.partrelid = f.rel);
    fault _snowflake.finding := ROW('blocker', 'no_partition', f.rel::text, NULL, NULL, ARRAY[f.key_number]);
    lacks boolean;
BEGIN
    IF f.changes OR p.partstrat = 'h' AND p.partexprs IS NULL
       OR f.col NOT IN (SELECT _snowflake.partitioning_columns(f.rel))
    THEN
        RETURN;
    ELSIF NOT _snowflake.owns(f.rel) THEN
        fault.severity := 'warning';
        fault.detail := format('it is partitioned by %I and belongs to another role; have its owner see that it has '
                               'partitions for new IDs, such as %s', f.col, s.first_id);
        RETURN NEXT fault;
        RETURN;
    END IF;
    lacks := _snowflake.lacks_partition(f, s.first_id);
    IF lacks IS NULL THEN
        fault.detail := format('its partition key, %s, overflows with a new ID in %I; copy the rows into a table that '
                               'is partitioned otherwise', pg_get_partkeydef(f.rel), f.col);
    ELSIF NOT lacks OR p.partstrat = 'h' OR p.partstrat = 'l' AND (
        p.partdefid <> 0 OR NOT f.is_key AND s.next_key IS NOT NULL AND _snowflake.lacks_partition(f, s.next_key))
    THEN
        RETURN;
    ELSE
        fault.severity := CASE p.partdefid WHEN 0 THEN 'blocker' ELSE 'warning' END;
        fault.detail := format(
            CASE p.partdefid WHEN 0 THEN 'no partition' ELSE 'only its default partition' END
            || ' takes a new ID in %I, such as %s; add partitions for new IDs, and change any job that makes them',
            f.col, s.first_id);
        fault.sql := _snowflake.more_partitions_sql(s);
    END IF;
    RETURN NEXT fault;
END
$$;

-- Partitioning by inheritance: every child's checks refuse new IDs. Children that refuse the next old key too
-- are an archive, which gets no new rows.
CREATE FUNCTION _snowflake.child_room_blockers(s _snowflake.split_column) RETURNS SETOF _snowflake.finding
LANGUAGE sql ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'no_partition', (s.member).rel::text,
           format('the checks of all its children refuse a new ID in %I, such as %s; add a child for new IDs, and '
                  'change the trigger, rule or application that chooses among them', (s.member).col, s.first_id),
           NULL, ARRAY[(s.member).key_number]
    FROM pg_inherits i JOIN pg_attribute a ON a.attrelid = i.inhrelid AND a.attname = (s.member).col, LATERAL (
        SELECT bool_or(_snowflake.check_refuses(x.oid, a.attnum, type_id, s.first_id::text)),
               bool_or(_snowflake.check_refuses(x.oid, a.attnum, type_id, s.next_key::text))
        FROM pg_constraint x, _snowflake.base_of((s.member).new_type_id) type_id
        WHERE x.conrelid = a.attrelid AND x.contype = 'c' AND x.coninhcount = 0 AND a.attnum = ANY (x.conkey)
    ) refuses(new_id, next_key)
    WHERE i.inhparent = (s.member).rel
    HAVING bool_and(refuses.new_id IS TRUE) AND bool_or(refuses.next_key IS NOT TRUE)
$$;

-- pg_partman's settings for tables and for their future partitions. Versions 4 and 5 name these columns alike.
CREATE FUNCTION _snowflake.partman_settings(schema regnamespace)
RETURNS TABLE (parent text, col text, step text, retention text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY EXECUTE format(
        'SELECT parent_table, control, partition_interval, retention FROM %1$s.part_config UNION ALL '
        'SELECT sub_parent, sub_control, sub_partition_interval, sub_retention FROM %1$s.part_config_sub', schema);
END
$$;

-- pg_partman counts in keys. It makes every partition up to the highest key, and drops those that are more than
-- its retention below that: all the old ones. Settings pass if they are for IDs already, and drop nothing.
CREATE FUNCTION _snowflake.partman_blockers(columns _snowflake.split_column[]) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    schema regnamespace := (SELECT e.extnamespace FROM pg_extension e WHERE e.extname = 'pg_partman');
BEGIN
    IF schema IS NULL OR cardinality(columns) = 0 THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT 'blocker', 'partman', (s.member).rel::text,
           format('pg_partman manages it by counts of %I, so after the first new ID it would %s. Take the table out '
                  'of its settings; afterwards make partitions with snowflake_create_partitions()', (s.member).col,
                  CASE WHEN count(p.retention) > 0 THEN 'drop every old row, as being past its retention'
                       ELSE 'try to make every partition up to that ID' END),
           format(E'DELETE FROM %1$s.part_config_sub WHERE sub_parent = %2$L AND sub_control = %3$L;\n'
                  'DELETE FROM %1$s.part_config WHERE parent_table = %2$L AND control = %3$L', schema, p.parent, p.col),
           array_agg(DISTINCT (s.member).key_number)
    FROM unnest(columns) s JOIN pg_class c ON c.oid = (s.member).rel JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN _snowflake.partman_settings(schema) p
        ON p.parent = n.nspname || '.' || c.relname COLLATE "default" AND p.col = (s.member).col::text COLLATE "default"
    WHERE CASE WHEN p.retention IS NULL AND c.relkind = 'p' AND NOT (s.member).changes AND _snowflake.owns(c.oid)
                    AND _snowflake.as_bigint(p.step)
                        >= s.first_id - _snowflake.min_id(now() - interval '1 hour', s.layout)
               THEN _snowflake.lacks_partition(s.member, s.first_id) IS NOT FALSE ELSE true END
    GROUP BY (s.member).rel, (s.member).col, p.parent, p.col;
EXCEPTION WHEN insufficient_privilege THEN
    RETURN QUERY
    SELECT 'blocker', 'partman', (s.member).rel::text,
           'its partitions are named as pg_partman names them, and you may not read whether that would drop its old '
           'rows; have the owner of pg_partman grant that',
           format(E'GRANT USAGE ON SCHEMA %1$s TO %2$I;\n'
                  'GRANT SELECT ON %1$s.part_config, %1$s.part_config_sub TO %2$I',
                  schema, current_user), array_agg(DISTINCT (s.member).key_number)
    FROM unnest(columns) s
    WHERE EXISTS (
        SELECT FROM pg_inherits i JOIN pg_class child ON child.oid = i.inhrelid
        WHERE i.inhparent = (s.member).rel AND child.relname ~ '_p[0-9]+$'
          AND CASE WHEN child.relispartition
                   THEN (s.member).col IN (SELECT _snowflake.partitioning_columns(i.inhparent))
                   ELSE EXISTS (SELECT FROM pg_constraint x JOIN pg_attribute a ON a.attrelid = x.conrelid
                                WHERE x.conrelid = child.oid AND x.conname ~ '_partition_check$'
                                  AND a.attname = (s.member).col AND a.attnum = ANY (x.conkey)) END)
    GROUP BY (s.member).rel;
END
$$;

CREATE FUNCTION _snowflake.partition_findings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    columns _snowflake.split_column[] := ARRAY(SELECT s FROM _snowflake.split_columns(m) s);
    s _snowflake.split_column;
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.partman_blockers(columns);
    FOREACH s IN ARRAY columns LOOP
        IF EXISTS (SELECT FROM pg_partitioned_table p WHERE p.partrelid = (s.member).rel) THEN
            RETURN QUERY SELECT * FROM _snowflake.room_findings(s);
        ELSIF _snowflake.stored_by((s.member).rel) IS NULL THEN
            RETURN QUERY SELECT * FROM _snowflake.child_room_blockers(s);
        END IF;
    END LOOP;
END
$$;

-- From PostgreSQL 17 a partition shares its parent's identity. ATTACH PARTITION, as in a restore, does not pass that on
-- to the levels below, and DROP IDENTITY then fails. Nor can not_null_sql() drop an identity's NOT NULL.
CREATE FUNCTION _snowflake.partition_identity_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'partition_identity', _snowflake.column_name(f.rel, f.col),
           fault || '; detach the partition and attach it again, and then each partition below it', NULL,
           array_agg(DISTINCT f.key_number)
    FROM unnest(m.family) f
    JOIN pg_attribute own ON (own.attrelid, own.attnum) = (f.rel, f.attnum)
    JOIN pg_attribute root ON (root.attrelid, root.attname) = (pg_partition_root(f.rel), f.col),
    coalesce(CASE
        WHEN own.attidentity = '' AND f.is_key AND (m.job).activate
        THEN 'this partition lacks its parent''s identity, which PostgreSQL then cannot drop'
        WHEN f.changes AND 1 < (
            SELECT count(DISTINCT x.conname) FROM pg_constraint x
            WHERE x.contype = 'n' AND x.conislocal
              AND (x.conrelid, x.conkey[1]) IN ((own.attrelid, own.attnum), (root.attrelid, root.attnum)))
        THEN 'this partition has a NOT NULL of its own on an identity, whose type PostgreSQL then cannot change'
        END) fault
    WHERE current_setting('server_version_num')::int >= 170000 AND root.attidentity <> '' AND fault IS NOT NULL
    GROUP BY f.rel, f.col, fault
$$;

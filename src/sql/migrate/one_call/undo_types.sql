-- The types that undo gives a family's columns.

-- A type, as a record keeps it and as a column has it.
CREATE TYPE _snowflake.column_type AS (type_id oid, typmod int, collation_id oid);

-- The first type other than bigint that the records of the job's keys have for each column.
CREATE FUNCTION _snowflake.recorded_types(job _snowflake.job)
RETURNS TABLE (rel regclass, col name, type _snowflake.column_type)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT ON (1, 2) c."table"::regclass, c."column",
           ROW(type_id, c.typmod, to_regcollation(c."collation"))::_snowflake.column_type
    FROM unnest(job.keys) k, _snowflake.record_of(k.tbl, k.col) record,
         jsonb_array_elements(record->'columns') WITH ORDINALITY entry,
         jsonb_to_record(entry.value)
             c(role text, "table" text, "column" name, type text, typmod int, "collation" text),
         to_regtype(c.type) type_id, _snowflake.element_type(type_id) element
    WHERE c.role IN ('remapped', 'widened')
      AND _snowflake.can_hold(_snowflake.type_class(element), record->'options'->>'kind')
    ORDER BY 1, 2, element = 'int8'::regtype, entry.ordinality
$$;

-- A domain that has gained a check gives way to its base type, since the rewrite would evaluate that with the caller's
-- rights. With is_unlimited, any type gives way to that of its class which holds every bigint.
CREATE FUNCTION _snowflake.usable_type(old _snowflake.column_type, is_array boolean, is_unlimited boolean)
RETURNS _snowflake.column_type LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    element regtype := _snowflake.element_type(old.type_id);
BEGIN
    IF is_unlimited OR EXISTS (
        SELECT FROM pg_type base, unnest(ARRAY[old.type_id, nullif(base.typelem, 0)]) outermost,
                    _snowflake.type_chain(outermost) t
        JOIN pg_constraint c ON c.contypid = t.oid AND c.contype = 'c'
        WHERE base.oid = _snowflake.base_of(old.type_id))
    THEN
        old.type_id := CASE WHEN is_unlimited AND _snowflake.type_class(element) = 'integer' THEN 'int8'::regtype
                            ELSE element END;
        old.typmod := -1;
    END IF;
    IF is_array AND _snowflake.base_of(old.type_id) = _snowflake.element_type(old.type_id) THEN
        old.type_id := (SELECT t.typarray FROM pg_type t WHERE t.oid = old.type_id);
    END IF;
    RETURN old;
END
$$;

-- The whole numbers that a type holds; NULL if that is every bigint.
CREATE FUNCTION _snowflake.type_range(old _snowflake.column_type) RETURNS numrange
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT numrange(-highest - 1, highest, '[]')
    FROM _snowflake.element_type(old.type_id) element,
         coalesce(greatest(old.typmod, (SELECT max(t.typtypmod) FROM _snowflake.type_chain(old.type_id) t)) - 4) size,
         coalesce(_snowflake.highest_value(element), CASE WHEN size > 0 THEN 10::numeric ^ least(
             19, CASE _snowflake.type_class(element) WHEN 'text' THEN size ELSE (size >> 16) - (size & 1023) END) - 1
         END) highest
    WHERE highest < 9223372036854775807
$$;

-- The span of a key's numbers after undo, with the next that its sequences give. NULL if they are no numbers.
CREATE FUNCTION _snowflake.undone_range(k _snowflake.key, old_default jsonb) RETURNS numrange
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF k.new_id_type <> 'int8'::regtype THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT numrange(min(n), max(n), '[]')
        FROM (SELECT unnest(ARRAY[r.low, r.high]) FROM _snowflake.run_on_all_rows(concat(
                  format('SELECT min(%1$I)::numeric, max(%1$I)::numeric FROM %2$s',
                         coalesce(k.keep_old_as, k.col), k.tbl),
                  CASE WHEN k.has_map THEN format(
                      ' WHERE %I < (SELECT min(old_id) FROM %s) UNION ALL SELECT min(new_id), max(new_id) FROM %2$s',
                      k.col, k.map) END)) r(low numeric, high numeric)
              UNION ALL
              SELECT _snowflake.next_in_sequence(s) FROM _snowflake.recorded_sequences(old_default) s) numbers(n)
        HAVING count(n) > 0);
END
$$;

-- Whether a column keeps a value outside a range. `members` are all of that column's.
CREATE FUNCTION _snowflake.keeps_value_outside(job _snowflake.job, members _snowflake.member[], allowed numrange)
RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_outside text := format(' AND id NOT BETWEEN %s AND %s', lower(allowed), upper(allowed));
    f _snowflake.member;
    covered text := 'false';
BEGIN
    FOR f IN SELECT * FROM unnest(members) x WHERE x.remaps LOOP
        IF NOT f.is_key AND _snowflake.has_rows(
            format('%s%s AND NOT %s', _snowflake.held_values_sql(f), is_outside,
                   _snowflake.is_restored_sql(job.keys[f.key_number], f)), is_rare => true)
        THEN
            RETURN true;
        END IF;
        covered := covered || ' OR ' || coalesce(_snowflake.condition_sql(f), 'true');
    END LOOP;
    RETURN _snowflake.has_rows(
        _snowflake.held_values_sql(members[1], format('(%s) IS NOT TRUE', covered)) || is_outside, is_rare => true);
END
$$;

-- The type that each column goes back to, before its values are read. One that has no recorded type keeps its own,
-- unless the old keys are no integers. Columns that keep theirs, and are not remapped, are left out.
CREATE FUNCTION _snowflake.old_types(job _snowflake.job, family _snowflake.member[], is_wanted boolean)
RETURNS TABLE (rel regclass, col name, members _snowflake.member[], type _snowflake.column_type)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH recorded AS MATERIALIZED (
        SELECT * FROM _snowflake.recorded_types(job)
    ), of_key AS MATERIALIZED (
        SELECT k.number, coalesce(CASE WHEN a.attname IS NOT NULL
                                       THEN ROW(a.atttypid, a.atttypmod, a.attcollation)::_snowflake.column_type END,
                                  r.type) AS type
        FROM unnest(job.keys) k LEFT JOIN recorded r ON (r.rel, r.col) = (k.tbl, k.col)
        LEFT JOIN pg_attribute a ON (a.attrelid, a.attname) = (k.tbl, k.keep_old_as)
    )
    SELECT c.rel, c.col, c.members, _snowflake.usable_type(old.type, (c.members[1]).is_array, false)
    FROM (SELECT f.rel, f.col, array_agg(f ORDER BY NOT f.remaps) AS members FROM unnest(family) f
          WHERE f.is_root AND NOT f.stays_text GROUP BY f.rel, f.col) c
    JOIN pg_attribute a ON (a.attrelid, a.attname) = (c.rel, c.col)
    JOIN of_key ON of_key.number = (c.members[1]).key_number
    LEFT JOIN recorded r ON (r.rel, r.col) = (c.rel, c.col),
    LATERAL (SELECT coalesce(
        r.type, CASE WHEN _snowflake.type_class(_snowflake.element_type((of_key.type).type_id)) <> 'integer'
                     THEN of_key.type END,
        ROW(a.atttypid, a.atttypmod, a.attcollation)::_snowflake.column_type)) old(type)
    WHERE (c.members[1]).remaps
       OR is_wanted AND (old.type).type_id <> a.atttypid AND (c.members[1]).base_type = 'int8'::regtype
$$;

-- The family with the types that undo gives it. A column stays wide if a number that it has or will get does not fit
-- its old type, or if it also holds a key that stays migrated. Without `ranges`, by key number, no row is read.
CREATE FUNCTION _snowflake.undone_family(job _snowflake.job, request _snowflake.request, ranges numrange[])
RETURNS _snowflake.member[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    family _snowflake.member[] := _snowflake.family(job);
    others _snowflake.job := _snowflake.recorded_job(ARRAY(
        SELECT ROW(s.tbl, s.key)::_snowflake.table_column FROM _snowflake.state s
        WHERE ranges IS NOT NULL AND (s.tbl, s.key) NOT IN (SELECT k.tbl, k.col FROM unnest(job.keys) k)));
    next record;
    f _snowflake.member;
    undone _snowflake.member[] := '{}'::_snowflake.member[];
BEGIN
    FOR next IN
        WITH shared AS MATERIALIZED (
            SELECT c.rel, c.col FROM _snowflake.family_columns(others.keys) c WHERE others.keys IS NOT NULL
        ), chosen AS MATERIALIZED (
            SELECT old.rel, old.col, _snowflake.usable_type(old.type, (old.members[1]).is_array, CASE
                WHEN ranges IS NULL OR allowed IS NULL OR NOT _snowflake.is_readable(old.rel)
                     OR _snowflake.type_class((old.members[1]).base_type) <> 'integer' THEN false
                WHEN (old.rel, old.col) IN (TABLE shared) THEN true
                WHEN EXISTS (SELECT FROM unnest(old.members) x WHERE NOT ranges[x.key_number] <@ allowed) THEN true
                ELSE _snowflake.keeps_value_outside(job, old.members, allowed) END) AS type
            FROM _snowflake.old_types(job, family, request.renumber IS NOT FALSE) old,
                 _snowflake.type_range(old.type) allowed
        )
        SELECT x, (c.type).*, a.atttypid
        FROM unnest(family) x JOIN pg_attribute a ON (a.attrelid, a.attnum) = (x.rel, x.attnum)
        LEFT JOIN (SELECT part, chosen.* FROM chosen, _snowflake.table_tree(chosen.rel) part) c
            ON (c.part, c.col) = (x.rel, x.col)
    LOOP
        f := next.x;
        f.changes := f.remaps OR (next.type_id <> next.atttypid) IS TRUE;
        IF next.type_id IS NOT NULL THEN
            f.new_type_id := next.type_id;
            f.new_type := _snowflake.type_sql(next.type_id, next.typmod, next.collation_id);
        END IF;
        undone := undone || f;
    END LOOP;
    RETURN undone;
END
$$;

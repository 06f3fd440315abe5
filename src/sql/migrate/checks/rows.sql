-- What stops a migration, or deserves a warning, among the rows themselves. They are read through
-- _snowflake.run_on_all_rows, so that forced row-level security hides none.

-- "N rows (such as a, b, c)" for the values that a query returns, or NULL if there are none.
CREATE FUNCTION _snowflake.count_and_sample(query text) RETURNS text
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET DateStyle = ISO AS $$
DECLARE
    total bigint;
    sample text;
BEGIN
    SELECT r.n INTO total FROM _snowflake.run_on_all_rows(format('SELECT count(*) FROM (%s) found', query)) r(n bigint);
    IF total = 0 THEN
        RETURN NULL;
    END IF;
    SELECT string_agg(left(r.value, 100), ', ') INTO sample
    FROM _snowflake.run_on_all_rows(format('SELECT value::text FROM (%s LIMIT 3) found(value)', query)) r(value text);
    RETURN format('%s %s (such as %s)', total, CASE total WHEN 1 THEN 'row' ELSE 'rows' END, sample);
END
$$;

-- A finding if `query` returns rows, whose count goes between `before` and `after`.
CREATE FUNCTION _snowflake.row_finding(
    severity text, code text, object text, key_numbers int[], query text, before text, after text)
RETURNS SETOF _snowflake.finding LANGUAGE plpgsql ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT severity, code, object, before || ' ' || offenders || after, query, key_numbers
    FROM _snowflake.count_and_sample(query) offenders WHERE offenders IS NOT NULL;
END
$$;

-- The lowest and highest of a key's integers. Once it is bigint, this reads only the two ends of its index.
CREATE FUNCTION _snowflake.key_span(tbl regclass, col name, OUT lowest bigint, OUT highest bigint)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT r.* FROM _snowflake.base_type(tbl, col) type, _snowflake.run_on_all_rows(format(
        'SELECT min(%1$s)::bigint, max(%1$s)::bigint FROM %2$s',
        CASE _snowflake.type_class(type) WHEN 'integer' THEN quote_ident(col)
                                         ELSE _snowflake.cast_sql(quote_ident(col), type, 'int8', or_null => true) END,
        tbl)) r(low bigint, high bigint)
$$;

-- next_id is the lowest ID that the generator may give from now on. Activation calls this under its lock.
CREATE FUNCTION _snowflake.kept_key_findings(
    k _snowflake.key, lowest bigint, highest bigint, next_id bigint, activate boolean)
RETURNS SETOF _snowflake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key text := _snowflake.column_name(k.tbl, k.col);
BEGIN
    IF lowest < 0 THEN
        RETURN QUERY SELECT 'warning', 'negative_keys', key,
            format('it has negative values, down to %s; they are kept, and have no time', lowest),
            NULL, ARRAY[k.number];
    END IF;
    IF highest >= next_id THEN
        RETURN QUERY SELECT CASE WHEN activate THEN 'blocker' ELSE 'warning' END, 'keys_ahead', key,
            format('its highest value, %s, is not below the generator''s next ID, about %s; name the layout that '
                   'made it, wait for the clock to pass it, or renumber with time_from', highest, next_id),
            NULL, ARRAY[k.number];
    END IF;
END
$$;

-- A renumbering gives each row a new ID and keeps one old key for it, so no two rows may share a key, now or later.
CREATE FUNCTION _snowflake.repeated_key_findings(k _snowflake.key) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_unique boolean := _snowflake.is_unique_alone(k.tbl, k.col);
BEGIN
    RETURN QUERY
    SELECT 'blocker', 'repeated_keys', _snowflake.column_name(k.tbl, k.col),
           format('constraint %I makes it unique only within a period, so rows may share a key, and each would get an '
                  'old key of its own; %s', c.conname,
                  CASE WHEN k.kind IN ('integer', 'digits') THEN 'widen it instead, with renumber => false'
                       ELSE 'keep the key in a table with one row for each, and migrate that one' END),
           NULL, ARRAY[k.number]
    FROM _snowflake.table_tree(k.tbl) part JOIN pg_constraint c ON c.conrelid = part
    JOIN pg_attribute a ON a.attrelid = part AND a.attname = k.col AND a.attnum = ANY (c.conkey)
    WHERE NOT is_unique AND EXISTS (SELECT FROM unnest(c.conkey, c.conexclop) e(attnum, operator)
                                    JOIN pg_operator o ON o.oid = e.operator
                                    WHERE e.attnum <> a.attnum AND o.oprname <> '=')
    LIMIT 1;
    -- A unique index on text does not keep out two spellings of one UUID.
    IF NOT FOUND
       AND (NOT is_unique OR (k.kind, _snowflake.type_class(_snowflake.base_type(k.tbl, k.col))) = ('uuid', 'text'))
    THEN
        RETURN QUERY SELECT * FROM _snowflake.row_finding(
            'blocker', 'repeated_keys', _snowflake.column_name(k.tbl, k.col), ARRAY[k.number],
            format('SELECT %1$s FROM %2$s k WHERE %1$s IS NOT NULL GROUP BY 1 HAVING count(*) > 1',
                   _snowflake.old_id_sql(k, k.col, or_null => true), k.tbl),
            'renumbering needs it to be unique, and it repeats the value of', '');
    END IF;
END
$$;

CREATE FUNCTION _snowflake.time_findings(k _snowflake.key) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET DateStyle = ISO AS $$
DECLARE
    epoch timestamptz := (_snowflake.layout_info(k.layout)).epoch;
BEGIN
    IF _snowflake.is_time_unasked(k) THEN  -- no time of which can be bad
        RETURN;
    END IF;
    k.time_zone := coalesce(k.time_zone, 'UTC');  -- its lack is a blocker of its own, which should not hide this one
    -- The clock is read after the snapshot is taken, or a row inserted meanwhile would be in the future.
    RETURN QUERY SELECT * FROM _snowflake.row_finding(
        CASE k.bad_time WHEN 'clamp' THEN 'warning' ELSE 'blocker' END, 'bad_time',
        _snowflake.column_name(k.tbl, coalesce(k.time_from, k.col)), ARRAY[k.number],
        format('SELECT concat(id, %L, coalesce(at::text, %L)) '
               'FROM (SELECT k.%I AS id, %s AS at FROM %s k) timed WHERE id IS NOT NULL AND '
               '(at <@ (SELECT tstzrange(%s, greatest(%6$s, clock_timestamp()), ''[]''))) IS NOT TRUE',
               ' at ', 'NULL', k.col, _snowflake.time_sql(k, clock_timestamp()), k.tbl, _snowflake.time_literal(epoch)),
        format('the time is NULL, before the layout''s epoch (%s) or in the future in', epoch),
        '; bad_time => ''clamp'' gives early rows the epoch and the others the time of the migration');
END
$$;

-- Whether a member's table has rows, and none meets its condition.
CREATE FUNCTION _snowflake.is_condition_unmet(f _snowflake.member) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.has_rows('SELECT 1 FROM ' || f.rel::text)
       AND NOT _snowflake.has_rows(format('SELECT 1 FROM %s WHERE %s', f.rel, _snowflake.condition_sql(f)))
$$;

-- Rows of a polymorphic column that hold the key's values, under a value of "when" that no migration
-- was given: a type has been renamed or added since, or renumbered by a role that could not see the
-- record. Other keys' conditions count, because two tables can have the same values.
CREATE FUNCTION _snowflake.outdated_condition_blockers(
    k _snowflake.key, f _snowflake.member, family _snowflake.member[])
RETURNS SETOF _snowflake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    given _snowflake.member := f;
    covered text;
BEGIN
    FOR given.when_col, given.when_value IN
        SELECT r.when_col, r.when_value FROM _snowflake.recorded_conditions() r
        WHERE r.col = f.col AND r.rel IN (SELECT _snowflake.table_tree(f.rel))
        UNION
        SELECT o.when_col, o.when_value FROM unnest(family) o WHERE (o.rel, o.col) = (f.rel, f.col)
    LOOP
        covered := concat_ws(' OR ', covered, _snowflake.condition_sql(given));
    END LOOP;
    RETURN QUERY SELECT * FROM _snowflake.row_finding(
        'blocker', 'condition_outdated', _snowflake.column_name(f.rel, f.col), ARRAY[k.number],
        format('%s AND %s', _snowflake.held_values_sql(f, format('(%s) IS NOT TRUE', covered)),
               CASE WHEN k.change = 'restore' AND k.has_map THEN _snowflake.is_mapped_sql(k, f)
                    ELSE _snowflake.has_parent_sql(k, f, k.col, k.kind) END),
        format('it holds values of %s, with a value of %I that no migration was given, in',
               _snowflake.column_name(k.tbl, k.col), f.when_col),
        CASE k.change
            WHEN 'restore'
            THEN '; first call snowflake_migrate() for their table, with an entry of "also" for that value'
            ELSE format(', and no row has the recorded %I = %L; name it in "also" again, with the value that stands '
                        'for %s now', f.when_col, f.when_value, k.tbl) END);
END
$$;

-- Old keys are often those of other types too. So a renumbering doubts only a recorded condition that
-- no row meets, on a column that the call does not name.
CREATE FUNCTION _snowflake.is_condition_in_doubt(k _snowflake.key, f _snowflake.member) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN k.change <> 'renumber' THEN k.change = 'restore'
                WHEN EXISTS (SELECT FROM unnest(k.also) r
                             WHERE r.is_new AND r.col = f.col AND r.rel IN (SELECT _snowflake.table_tree(f.rel)))
                THEN false
                ELSE _snowflake.is_condition_unmet(f) END
$$;

-- A mistyped value would leave the rows that it meant as they are, in this call or in undo. It is no sign of that if
-- the key has no rows, or if the condition passed this check in an earlier call and its rows have gone since.
CREATE FUNCTION _snowflake.unmet_condition_findings(k _snowflake.key, f _snowflake.member)
RETURNS SETOF _snowflake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_recorded boolean := EXISTS (
        SELECT FROM unnest(_snowflake.recorded_references(_snowflake.record_of(k.tbl, k.col))) r
        WHERE (r.col, r.when_col, r.when_value) = (f.col, f.when_col, f.when_value)
          AND r.rel IN (SELECT _snowflake.table_tree(f.rel)));
    -- An enum's rows all change when a label is renamed, which a renumbering must not take for their going.
    is_trusted boolean := is_recorded AND NOT (k.change = 'renumber' AND EXISTS (
        SELECT FROM pg_enum e WHERE e.enumtypid = _snowflake.base_type(f.rel, f.when_col)));
    counts text := format('SELECT %I, count(*) FROM %s GROUP BY 1', f.when_col, f.rel);
BEGIN
    IF is_recorded AND NOT f.remaps OR NOT _snowflake.is_condition_unmet(f)
       OR NOT _snowflake.has_rows('SELECT 1 FROM ' || k.tbl::text)
    THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT CASE WHEN is_trusted THEN 'warning' ELSE 'blocker' END, 'condition_unmet',
           _snowflake.column_name(f.rel, f.col),
           format('no row has %1$I = %2$L, so none is taken to refer to %3$s; the commonest values of %1$I are '
                  '%4$s%5$s', f.when_col, f.when_value, k.tbl, string_agg(quote_nullable(left(r.value, 100)), ', '),
                  CASE WHEN NOT is_trusted THEN '. Correct the entry of "also"' END), counts, ARRAY[k.number]
    FROM _snowflake.run_on_all_rows(format('SELECT %I::text FROM %s GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 10',
                                           f.when_col, f.rel)) r(value text);
END
$$;

CREATE FUNCTION _snowflake.member_row_findings(k _snowflake.key, f _snowflake.member, family _snowflake.member[])
RETURNS SETOF _snowflake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT f.is_key AND (f.remaps OR f.is_late) THEN
        RETURN QUERY SELECT * FROM _snowflake.orphan_findings(k, f, family);
    END IF;
    IF f.changes AND NOT f.remaps AND NOT f.stays_text AND _snowflake.type_class(f.base_type) IN ('text', 'numeric')
    THEN
        RETURN QUERY SELECT * FROM _snowflake.row_finding(
            'blocker', 'not_a_bigint', _snowflake.column_name(f.rel, f.col), ARRAY[k.number],
            format('%s AND %s IS NULL', _snowflake.held_values_sql(f),
                   _snowflake.cast_sql('id', f.base_type, 'int8', or_null => true)),
            'its value would not stay the same as a bigint in',
            '; correct those, or give every row a new ID with renumber => true');
    END IF;
    IF f.when_value IS NOT NULL THEN
        RETURN QUERY SELECT * FROM _snowflake.unmet_condition_findings(k, f);
    END IF;
END
$$;

-- A row that no condition covers keeps its value, which it cannot if UUIDs become numbers, or back.
CREATE FUNCTION _snowflake.uncovered_row_findings(family _snowflake.member[]) RETURNS SETOF _snowflake.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT found.*
    FROM (SELECT f.rel, f.col, min(f.when_col::text) AS when_col, array_agg(DISTINCT f.key_number) AS numbers,
                 string_agg(_snowflake.condition_sql(f), ' OR ') AS covered
          FROM unnest(family) f
          WHERE f.is_root AND f.changes AND f.when_value IS NOT NULL AND _snowflake.is_readable(f.rel)
            AND 'uuid' IN (_snowflake.type_class(f.base_type),
                           _snowflake.type_class(_snowflake.element_type(f.new_type_id)))
          GROUP BY f.rel, f.col) c,
         _snowflake.row_finding(
             'blocker', 'uncovered_rows', _snowflake.column_name(c.rel, c.col), c.numbers,
             format('SELECT %I FROM %s WHERE %I IS NOT NULL AND (%s) IS NOT TRUE', c.when_col, c.rel, c.col, c.covered),
             format('its type must change, and no entry of "also" covers the %I of', c.when_col),
             '; migrate those tables in the same call, each with an entry, or change the column to text first') found
$$;

-- Without a record, as after a dump of chosen schemas, nothing says whether a key that generates IDs
-- was renumbered. A reference that is named late then keeps its values, which may be old keys.
CREATE FUNCTION _snowflake.unrecorded_key_warnings(job _snowflake.job, family _snowflake.member[])
RETURNS SETOF _snowflake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    next record;
BEGIN
    FOR next IN
        SELECT k, f FROM unnest(job.keys) k, unnest(k.also) r, unnest(family) f
        WHERE k.generates AND (f.key_number, f.rel, f.col) = (k.number, r.rel, r.col)
          AND f.when_value IS NOT DISTINCT FROM r.when_value AND _snowflake.record_of(k.tbl, k.col) IS NULL
          AND _snowflake.can_hold(_snowflake.type_class(f.base_type), 'integer')
          AND _snowflake.is_readable(k.tbl) AND _snowflake.is_readable(f.rel)
    LOOP
        RETURN QUERY SELECT * FROM _snowflake.row_finding(
            'warning', 'no_record', _snowflake.column_name((next.f).rel, (next.f).col), ARRAY[(next.k).number],
            format('%s AND NOT %s', _snowflake.held_values_sql(next.f),
                   _snowflake.has_parent_sql(next.k, next.f, (next.k).col, 'integer')),
            format('it keeps its values, as there is no record that %s was renumbered, and has no parent in',
                   (next.k).tbl), '; if those are old keys, update them by hand');
    END LOOP;
END
$$;

-- Keys in `skipped` have blockers that would make reading their rows fail. Undo checks its members' values itself.
CREATE FUNCTION _snowflake.row_findings(m _snowflake.migration, skipped int[]) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    activate boolean := (m.job).activate;
    next record;
BEGIN
    FOR next IN
        SELECT k, f, own.members
        FROM (SELECT f.key_number, array_agg(f) FROM unnest(m.family) f GROUP BY 1) own(number, members)
        JOIN unnest((m.job).keys) k USING (number), unnest(own.members) f
        WHERE f.is_root AND k.change <> 'restore' AND k.number <> ALL (skipped) AND _snowflake.is_readable(k.tbl)
          AND _snowflake.is_readable(f.rel)
        ORDER BY k.number, NOT f.is_key
    LOOP
        IF (next.f).is_key AND (next.k).change = 'renumber' THEN
            RETURN QUERY SELECT * FROM _snowflake.repeated_key_findings(next.k);
            IF NOT (next.k).has_map THEN
                RETURN QUERY SELECT * FROM _snowflake.time_findings(next.k);
            END IF;
        ELSIF (next.f).is_key AND (next.k).change = 'widen' AND NOT (next.k).generates THEN
            RETURN QUERY
            SELECT found.* FROM _snowflake.key_span((next.k).tbl, (next.k).col) span, _snowflake.kept_key_findings(
                next.k, span.lowest, span.highest,
                _snowflake.min_id(clock_timestamp() + (_snowflake.layout_info((next.k).layout)).tick, (next.k).layout),
                activate) found;
        END IF;
        RETURN QUERY SELECT * FROM _snowflake.member_row_findings(next.k, next.f, next.members);
    END LOOP;
    RETURN QUERY SELECT * FROM _snowflake.uncovered_row_findings(m.family);
    RETURN QUERY
    SELECT found.*
    FROM (SELECT DISTINCT ON (k.number, f.rel, f.col) k, f
          FROM unnest(m.family) f JOIN unnest((m.job).keys) k ON k.number = f.key_number
          WHERE CASE WHEN f.is_root AND f.when_value IS NOT NULL AND k.number <> ALL (skipped)
                          AND _snowflake.is_readable(k.tbl) AND _snowflake.is_readable(f.rel)
                     THEN _snowflake.is_condition_in_doubt(k, f) END) doubted,
         _snowflake.outdated_condition_blockers(doubted.k, doubted.f, m.family) found;
END
$$;

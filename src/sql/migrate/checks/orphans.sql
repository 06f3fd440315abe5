-- References with no parent. They stay so (steps/orphans.sql), unless that would give them another meaning, or shows
-- that the column does not hold the key.

-- Whether held.id is in a column of the key's table: the key, or the old keys.
CREATE FUNCTION _snowflake.has_parent_sql(k _snowflake.key, f _snowflake.member, col name, kind text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    k.kind := kind;
    RETURN format('EXISTS (SELECT 1 FROM %s k WHERE %s = %s)', _snowflake.joinable_sql(k.tbl, col),
                  _snowflake.old_id_sql(k, col, or_null => true),
                  _snowflake.cast_sql('held.id', f.base_type, _snowflake.kind_type(kind), or_null => true));
END
$$;

-- Whether held.id is in the key's map.
CREATE FUNCTION _snowflake.is_mapped_sql(k _snowflake.key, f _snowflake.member) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    k.tbl := k.map::regclass;
    RETURN _snowflake.has_parent_sql(k, f, 'old_id', k.kind);
END
$$;

-- Text that is no value of the key's kind has no place in the map. A column of single texts that stays text keeps
-- it, unless it is a number: 007 may well mean the key 7.
CREATE FUNCTION _snowflake.malformed_value_blockers(k _snowflake.key, f _snowflake.member, orphans text)
RETURNS SETOF _snowflake.finding LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM _snowflake.row_finding(
        'blocker', 'orphans', _snowflake.column_name(f.rel, f.col), ARRAY[k.number],
        concat(orphans, ' AND ', _snowflake.cast_sql('id', f.base_type, _snowflake.kind_type(k.kind), or_null => true),
               ' IS NULL', CASE WHEN f.is_late THEN ' AND _snowflake.as_bigint(id::text) IS NULL' END,
               CASE WHEN f.stays_text AND NOT f.is_array THEN ' AND _snowflake.is_number(id::text)' END),
        format('its value is not written as a key of %s is, and so has no parent, in', k.tbl),
        '; correct those, or limit the entry of "also" with "when"')
$$;

-- A table outside the family, if there is one, with a UUID or text key (or old key) among some of the orphans. Each
-- is probed with the same 5,000, picked by their hashes, so the member is read only once.
CREATE FUNCTION _snowflake.other_parent(orphans text, family _snowflake.member[]) RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    texts text[] := ARRAY(SELECT r.id FROM _snowflake.run_on_all_rows(format(
        'SELECT id FROM (SELECT DISTINCT id::text COLLATE "default" FROM (%s) o) ids ORDER BY hashtext(id) LIMIT 5000',
        orphans)) r(id text));
    uuids uuid[] := ARRAY(SELECT u FROM unnest(texts) id, _snowflake.as_uuid(id) u WHERE u IS NOT NULL);
    key record;
BEGIN
    FOR key IN
        SELECT c.rel, c.col, class
        FROM (SELECT rel, col FROM _snowflake.candidate_columns(NULL) WHERE is_primary
              UNION
              SELECT s.tbl, jsonb_path_query(_snowflake.record_of(s.tbl, s.key),
                                             '$.columns[*] ? (@.role == "old keys")')->>'column'
              FROM _snowflake.state s) c(rel, col), _snowflake.type_class(_snowflake.base_type(c.rel, c.col)) class
        WHERE class IN ('uuid', 'text') AND _snowflake.is_readable(c.rel)
          AND (c.rel, c.col) NOT IN (SELECT f.rel, f.col FROM unnest(family) f)
          AND c.rel NOT IN (SELECT f.rel FROM unnest(family) f WHERE f.is_key)
        ORDER BY c.rel::text COLLATE "C"
    LOOP
        IF _snowflake.has_rows(format('SELECT FROM %s WHERE %I::%s = ANY (%L)', key.rel, key.col, key.class,
                                      CASE key.class WHEN 'uuid' THEN uuids::text ELSE texts::text END))
        THEN
            RETURN key.rel;
        END IF;
    END LOOP;
    RETURN NULL;
END
$$;

-- Whether the copy method has given the key its IDs already. A trial would find those taken, and give others.
CREATE FUNCTION _snowflake.is_map_filled(k _snowflake.key) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN _snowflake.owns(to_regclass(k.map)) THEN _snowflake.has_rows('SELECT FROM ' || k.map)
                ELSE false END
$$;

-- Orphans whose new value, a number that they keep, is the ID of a row. Only rows that are dated near the layout's
-- epoch have IDs so small.
CREATE FUNCTION _snowflake.taken_value_blockers(k _snowflake.key, f _snowflake.member, orphans text)
RETURNS SETOF _snowflake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    old_id text := _snowflake.cast_sql('held.id', f.base_type, _snowflake.kind_type(k.kind), or_null => true);
    kept text := _snowflake.kept_value_sql(k, old_id);
    doubtful text := orphans || ' AND ' || _snowflake.could_be_mapped_sql(k, kept);
BEGIN
    IF _snowflake.has_rows(doubtful) THEN
        RETURN QUERY SELECT * FROM _snowflake.row_finding(
            'blocker', 'old_or_new', _snowflake.column_name(f.rel, f.col), ARRAY[k.number],
            format('%s AND EXISTS (SELECT FROM (%s) m WHERE m.new_id = %s AND m.old_id <> %s)', doubtful,
                   CASE WHEN k.has_map OR _snowflake.is_map_filled(k) THEN 'TABLE ' || k.map
                        ELSE _snowflake.map_query(k, clock_timestamp(), is_trial => true) END,
                   kept, old_id),
            format('its value has no parent, but would be the new ID of a row of %s, in', k.tbl),
            '; give the migration another "worker", or set the value to NULL');
    END IF;
END
$$;

-- A default that stands for "no parent" must not be a row's key.
CREATE FUNCTION _snowflake.default_parent_blockers(k _snowflake.key, f _snowflake.member)
RETURNS SETOF _snowflake.finding LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'reference_default', _snowflake.column_name(f.rel, f.col),
           format('its default, %L, is the key of a row of %s, which gets a new ID; drop the default, and set it to '
                  'that ID afterwards', value, k.tbl),
           format('ALTER TABLE %s ALTER COLUMN %I DROP DEFAULT', f.rel, f.col), ARRAY[k.number]
    FROM _snowflake.no_parent_default(f.rel, f.col) value
    WHERE CASE WHEN value IS NOT NULL THEN _snowflake.has_rows(format(
        'SELECT FROM %s k WHERE %s::text = %L', k.tbl,
        _snowflake.old_id_sql(k, CASE WHEN f.is_late THEN k.keep_old_as ELSE k.col END, or_null => true), value)) END
$$;

-- What a member's orphans, other than 0 and its like, say of it. `parented` is a query for the values that are none.
CREATE FUNCTION _snowflake.orphan_verdict(
    k _snowflake.key, f _snowflake.member, family _snowflake.member[], orphans text, parented text)
RETURNS SETOF _snowflake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name text := _snowflake.column_name(f.rel, f.col);
    sample text := _snowflake.count_and_sample(orphans);
    other regclass;
BEGIN
    IF sample IS NULL THEN
        RETURN;
    END IF;
    IF k.kind IN ('uuid', 'text') AND (f.when_col IS NULL OR f.when_value IS NOT NULL) THEN  -- not "when ... = *"
        other := _snowflake.other_parent(orphans, family);
    END IF;
    IF other IS NOT NULL THEN
        RETURN QUERY SELECT 'blocker', 'orphans', name, format(
            'its value has no parent in %1$s in %2$s, and some of those are keys of %3$s. Name it in "also" as '
            '%4$s -> %1$s when <column> = ''<value>'', to pick the rows that refer to %1$s; or with when <column> = * '
            'if all of them do', k.tbl, sample, other, name), orphans, ARRAY[k.number];
    ELSIF NOT _snowflake.has_rows(parented) THEN
        RETURN QUERY SELECT 'blocker', 'orphans', name, format(
            'its value has no parent in %s in %s, and has one in none, so it does not seem to hold that key. Correct '
            'the entry of "also", or name the column in "exclude" to leave it as it is', k.tbl, sample),
            orphans, ARRAY[k.number];
    ELSE
        RETURN QUERY SELECT 'warning', 'orphans_kept', name, format(
            'its value has no parent in %s in %s; %s', k.tbl, sample,
            CASE WHEN f.remaps AND k.kind IN ('uuid', 'text')
                 THEN 'each such key gets an ID that no row has, and undo brings it back'
                 ELSE 'those keep their values' END), orphans, ARRAY[k.number];
    END IF;
END
$$;

-- Every member is checked, because a foreign key may be NOT VALID, cover only some partitions,
-- skip rows with a NULL in another of its columns, or have been disabled for a load. A late member
-- may hold old keys and new IDs alike, but no value that could be either. `family` is this key's.
CREATE FUNCTION _snowflake.orphan_findings(k _snowflake.key, f _snowflake.member, family _snowflake.member[])
RETURNS SETOF _snowflake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    held text := _snowflake.held_values_sql(f);
    is_present text := CASE WHEN NOT f.is_late THEN _snowflake.has_parent_sql(k, f, k.col, k.kind)
                            WHEN _snowflake.type_class(f.base_type) <> 'uuid'
                                THEN _snowflake.has_parent_sql(k, f, k.col, 'integer') END;
    is_old text := CASE WHEN f.is_late AND f.remaps THEN _snowflake.has_parent_sql(k, f, k.keep_old_as, k.kind) END;
    orphans text := concat(held, ' AND NOT ' || is_present, ' AND NOT ' || is_old);
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.row_finding(
        'blocker', 'old_or_new', _snowflake.column_name(f.rel, f.col), ARRAY[k.number],
        held || ' AND ' || is_present || ' AND ' || is_old,
        format('its value is both an ID of %s and an old key in', k.tbl),
        '; update the column by hand, joining to ' || quote_ident(k.keep_old_as));
    IF f.remaps THEN
        RETURN QUERY SELECT * FROM _snowflake.default_parent_blockers(k, f);
    END IF;
    IF NOT _snowflake.has_rows(orphans, is_rare => true) THEN
        RETURN;
    END IF;
    IF f.remaps THEN
        RETURN QUERY SELECT * FROM _snowflake.malformed_value_blockers(k, f, orphans);
        IF FOUND THEN
            RETURN;
        END IF;
    END IF;
    IF k.change = 'renumber' THEN
        RETURN QUERY SELECT * FROM _snowflake.taken_value_blockers(k, f, orphans);
    END IF;
    -- A map keeps the keys of parents that have been deleted since the migration began.
    RETURN QUERY SELECT * FROM _snowflake.orphan_verdict(
        k, f, family,
        format('%s AND id::text COLLATE "C" !~ %L', orphans, '^(|0([.]0*)?|-[0-9]+|0{8}(-0{4}){3}-0{12})$'),
        format('%s AND (%s)', held, CASE WHEN k.has_map THEN _snowflake.is_mapped_sql(k, f)
                                         ELSE concat_ws(' OR ', is_present, is_old, 'false') END));
END
$$;

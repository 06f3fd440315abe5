-- How close a key is to overflow, and what else both editions' surveys say of it.

-- The whole numbers that a column can hold, within those of bigint.
CREATE FUNCTION _snowflake.column_room(rel regclass, col name, OUT lowest numeric, OUT highest numeric)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    base_type regtype := _snowflake.element_type(_snowflake.base_type(rel, col));
    size int;
BEGIN
    highest := coalesce(_snowflake.highest_value(base_type), 9223372036854775807);
    lowest := -highest - 1;
    IF _snowflake.type_class(base_type) = 'integer' THEN
        RETURN;
    END IF;
    SELECT nullif(max(greatest(a.atttypmod, t.typtypmod, element.typtypmod)), -1) - 4 INTO size
    FROM pg_attribute a CROSS JOIN _snowflake.type_chain(a.atttypid) t
    LEFT JOIN _snowflake.type_chain(t.typelem) element ON true WHERE (a.attrelid, a.attname) = (rel, col);
    IF base_type = 'numeric'::regtype THEN
        size := (size >> 16) - (((size & 2047) # 1024) - 1024);  -- the precision less the scale, which has a sign
    END IF;
    IF size < 19 THEN
        highest := round(10::numeric ^ size) - 1;
        lowest := CASE WHEN base_type = 'numeric'::regtype THEN -highest ELSE -div(highest, 10) END;
    END IF;
END
$$;

CREATE FUNCTION _snowflake.share_between(reached numeric, origin numeric, last numeric) RETURNS float8
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN last <= origin THEN 1
                ELSE least(greatest((coalesce(reached, origin) - origin)::float8 / (last - origin)::float8, 0), 1) END
$$;

-- The first key that a row has, of those that a sequence gives from `start` on. It looks at 1000 rows.
CREATE FUNCTION _snowflake.first_taken(tbl regclass, col name, start numeric, step bigint) RETURNS numeric
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT r.id FROM _snowflake.run_on_all_rows(format(
        'SELECT id FROM (SELECT %1$I::numeric FROM %2$s t WHERE %1$I %3$s (%4$s) ORDER BY t.%1$I %5$s LIMIT 1000) '
        'ahead(id) WHERE (id - (%4$s)) %% (%6$s) = 0 LIMIT 1',
        col, tbl, CASE WHEN step > 0 THEN '>=' ELSE '<=' END, start,
        CASE WHEN step > 0 THEN 'ASC' ELSE 'DESC' END, step)) r(id numeric));
END
$$;

-- The share of its range that a numbered key has taken. `lowest` and `highest` are what all of its family can hold.
-- The range ends there, at the sequence's limit, or at the first row that the sequence will run into. Rows count
-- as well as the sequence, which an import can leave behind.
--
-- Values are multiplied by `way`, so that a descending sequence rises too.
CREATE FUNCTION _snowflake.share_used(tbl regclass, col name, lowest numeric, highest numeric) RETURNS float8
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    class text := _snowflake.type_class(_snowflake.base_type(tbl, col));
    s pg_sequence := (SELECT q FROM _snowflake.key_sequences(tbl, col) fed
                      JOIN pg_sequence q ON q.seqrelid = fed.seq LIMIT 1);
    way int := coalesce(sign(s.seqincrement), 1);
    first numeric := way * CASE way WHEN 1 THEN coalesce(s.seqmin, 1) ELSE s.seqmax END::numeric;
    last numeric := way * CASE way WHEN 1 THEN s.seqmax ELSE s.seqmin END::numeric;
    room numeric := greatest(way * lowest, way * highest);
    origin numeric := greatest(first, least(way * lowest, way * highest)) - 1;
    next_key numeric := way * _snowflake.next_value(s.seqrelid);
    reached numeric := next_key - abs(s.seqincrement::numeric);
    is_unique boolean;  -- NULL without an index by which to read the rows
    furthest_row numeric;
    taken numeric;
BEGIN
    IF class NOT IN ('integer', 'numeric') AND s.seqrelid IS NULL THEN
        RETURN NULL;
    END IF;
    SELECT bool_or(i.indisunique AND i.indnkeyatts = 1) INTO is_unique
    FROM pg_index i JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[0])
    WHERE i.indrelid = tbl AND a.attname = col AND i.indpred IS NULL
      AND class IN ('integer', 'numeric') AND _snowflake.is_readable(tbl);
    IF is_unique THEN
        taken := way * _snowflake.first_taken(tbl, col, way * next_key, s.seqincrement);
    END IF;
    IF s.seqcycle AND last <= room THEN  -- it never ends, but may come round to a row
        IF is_unique AND taken IS NULL THEN
            taken := way * _snowflake.first_taken(tbl, col, way * first, s.seqincrement) + last - origin;
        END IF;
        RETURN CASE WHEN taken IS NULL THEN 0 ELSE 1 - _snowflake.share_between(taken - next_key, 0, last - origin) END;
    END IF;
    -- One that was restarted on the other side of zero has its old rows ahead of it, and they are no progress.
    IF is_unique IS NOT NULL AND (next_key <= 0 AND taken > 0) IS NOT TRUE THEN
        SELECT way * r.id INTO furthest_row FROM _snowflake.run_on_all_rows(format(
            'SELECT %s(%I)::numeric FROM %s', CASE way WHEN 1 THEN 'max' ELSE 'min' END, col, tbl)) r(id numeric);
    END IF;
    RETURN greatest(_snowflake.share_between(greatest(reached, furthest_row), origin, least(last, room)),
                    CASE WHEN taken IS NOT NULL AND reached > origin
                         THEN _snowflake.share_between(reached, origin, taken - 1) END);
END
$$;

-- A key's row in the survey. `kind` is what its values are, and `family` has every column that holds it.
CREATE FUNCTION _snowflake.surveyed_key(
    tbl regclass, col name, kind text, family _snowflake.table_column[],
    OUT key_type text, OUT source text, OUT used float8, OUT family_tables int, OUT family_bytes bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    class text := _snowflake.type_class(_snowflake.base_type(tbl, col));
    layout _snowflake.layout := CASE class WHEN 'integer' THEN _snowflake.layout_of(tbl, col) END;
    room record;
BEGIN
    SELECT format_type(a.atttypid, a.atttypmod) INTO key_type
    FROM pg_attribute a WHERE (a.attrelid, a.attname) = (tbl, col);
    SELECT count(*) FILTER (WHERE NOT c.relispartition), sum(_snowflake.stored_bytes(c.oid))
    INTO family_tables, family_bytes
    FROM (SELECT DISTINCT f.rel FROM unnest(family) f) t JOIN pg_class c ON c.oid = t.rel;
    SELECT max(r.lowest) AS lowest, min(r.highest) AS highest INTO room
    FROM unnest(family) f, _snowflake.column_room(f.rel, f.col) r;
    IF layout IS NOT NULL THEN  -- full if no new ID fits a narrow member
        source := 'snowflake';
        used := CASE WHEN room.highest < _snowflake.upper_bound(now(), true, layout) THEN 1 END;
        RETURN;
    END IF;
    source := coalesce((SELECT min(CASE WHEN s.is_identity THEN 'identity' ELSE 'sequence' END)
                        FROM _snowflake.key_sequences(tbl, col) s),
                       CASE WHEN kind = 'uuid' THEN 'uuid' WHEN class = 'text' THEN 'text' ELSE 'none' END);
    used := _snowflake.share_used(tbl, col, room.lowest, room.highest);
END
$$;

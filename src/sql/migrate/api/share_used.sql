-- How close a key is to overflow.

-- The whole numbers that a member can hold, within those of bigint.
CREATE FUNCTION _snowflake.column_room(f _snowflake.member, OUT lowest numeric, OUT highest numeric)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    size int;
BEGIN
    highest := coalesce(_snowflake.highest_value(f.base_type), 9223372036854775807);
    lowest := -highest - 1;
    IF _snowflake.type_class(f.base_type) = 'integer' THEN
        RETURN;
    END IF;
    SELECT nullif(max(greatest(a.atttypmod, t.typtypmod, element.typtypmod)), -1) - 4 INTO size
    FROM pg_attribute a CROSS JOIN _snowflake.type_chain(a.atttypid) t
    LEFT JOIN _snowflake.type_chain(t.typelem) element ON true WHERE (a.attrelid, a.attnum) = (f.rel, f.attnum);
    IF f.base_type = 'numeric'::regtype THEN
        size := (size >> 16) - (((size & 2047) # 1024) - 1024);  -- the precision less the scale, which has a sign
    END IF;
    IF size < 19 THEN
        highest := round(10::numeric ^ size) - 1;
        lowest := CASE WHEN f.base_type = 'numeric'::regtype THEN -highest ELSE -div(highest, 10) END;
    END IF;
END
$$;

CREATE FUNCTION _snowflake.share_between(reached numeric, origin numeric, last numeric) RETURNS float8
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN last <= origin THEN 1
                ELSE least(greatest((coalesce(reached, origin) - origin)::float8 / (last - origin)::float8, 0), 1) END
$$;

-- The first key that a row has, of those that a sequence gives from `start` on. It looks at 1000 rows.
CREATE FUNCTION _snowflake.first_taken(k _snowflake.key, start numeric, step bigint) RETURNS numeric
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT r.id FROM _snowflake.run_on_all_rows(format(
        'SELECT id FROM (SELECT %1$I::numeric FROM %2$s t WHERE %1$I %3$s (%4$s) ORDER BY t.%1$I %5$s LIMIT 1000) '
        'ahead(id) WHERE (id - (%4$s)) %% (%6$s) = 0 LIMIT 1',
        k.col, k.tbl, CASE WHEN step > 0 THEN '>=' ELSE '<=' END, start,
        CASE WHEN step > 0 THEN 'ASC' ELSE 'DESC' END, step)) r(id numeric));
END
$$;

-- The share of its range that a numbered key has taken. `lowest` and `highest` are what all of its family can hold.
-- The range ends there, at the sequence's limit, or at the first row that the sequence will run into. Rows count
-- as well as the sequence, which an import can leave behind.
--
-- Values are multiplied by `way`, so that a descending sequence rises too.
CREATE FUNCTION _snowflake.share_used(k _snowflake.key, lowest numeric, highest numeric) RETURNS float8
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    class text := _snowflake.type_class(_snowflake.base_type(k.tbl, k.col));
    s pg_sequence := (SELECT q FROM _snowflake.key_sequences(k.tbl, k.col) fed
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
    IF k.generates THEN  -- full if no new ID fits a narrow member
        RETURN CASE WHEN highest < _snowflake.upper_bound(now(), true, k.layout) THEN 1 END;
    ELSIF class NOT IN ('integer', 'numeric') AND s.seqrelid IS NULL THEN
        RETURN NULL;
    END IF;
    SELECT bool_or(i.indisunique AND i.indnkeyatts = 1) INTO is_unique
    FROM pg_index i JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[0])
    WHERE i.indrelid = k.tbl AND a.attname = k.col AND i.indpred IS NULL
      AND class IN ('integer', 'numeric') AND _snowflake.is_readable(k.tbl);
    IF is_unique THEN
        taken := way * _snowflake.first_taken(k, way * next_key, s.seqincrement);
    END IF;
    IF s.seqcycle AND last <= room THEN  -- it never ends, but may come round to a row
        IF is_unique AND taken IS NULL THEN
            taken := way * _snowflake.first_taken(k, way * first, s.seqincrement) + last - origin;
        END IF;
        RETURN CASE WHEN taken IS NULL THEN 0 ELSE 1 - _snowflake.share_between(taken - next_key, 0, last - origin) END;
    END IF;
    -- One that was restarted on the other side of zero has its old rows ahead of it, and they are no progress.
    IF is_unique IS NOT NULL AND (next_key <= 0 AND taken > 0) IS NOT TRUE THEN
        SELECT way * r.id INTO furthest_row FROM _snowflake.run_on_all_rows(format(
            'SELECT %s(%I)::numeric FROM %s', CASE way WHEN 1 THEN 'max' ELSE 'min' END, k.col, k.tbl)) r(id numeric);
    END IF;
    RETURN greatest(_snowflake.share_between(greatest(reached, furthest_row), origin, least(last, room)),
                    CASE WHEN taken IS NOT NULL AND reached > origin
                         THEN _snowflake.share_between(reached, origin, taken - 1) END);
END
$$;

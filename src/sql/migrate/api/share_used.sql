-- How close a key is to overflow.

CREATE FUNCTION _snowflake.share_between(reached numeric, origin numeric, last numeric) RETURNS float8
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN last <= origin THEN 1
                ELSE least(greatest((coalesce(reached, origin) - origin)::float8 / (last - origin)::float8, 0), 1) END
$$;

-- The share of its range that an integer key has taken. `room` is the highest value that all of its
-- family can hold. Rows count as well as the sequence, which an import can leave behind.
CREATE FUNCTION _snowflake.share_used(k _snowflake.key, room numeric) RETURNS float8
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s record;
    lowest numeric;
    highest numeric;
BEGIN
    IF _snowflake.type_class(_snowflake.base_type(k.tbl, k.col)) <> 'integer' OR k.generates AND room > 2147483647 THEN
        RETURN NULL;
    ELSIF k.generates THEN
        RETURN 1;  -- no new ID fits the narrow member
    END IF;
    SELECT q.*, CASE
        WHEN has_sequence_privilege(q.seqrelid, 'SELECT, USAGE') THEN pg_sequence_last_value(q.seqrelid) END
               AS reached
    INTO s FROM _snowflake.key_sequences(k.tbl, k.col) fed JOIN pg_sequence q ON q.seqrelid = fed.seq LIMIT 1;
    IF _snowflake.is_readable(k.tbl) AND EXISTS (
        SELECT FROM pg_index i JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[0])
        WHERE i.indrelid = k.tbl AND a.attname = k.col AND i.indpred IS NULL)
    THEN
        SELECT r.low, r.high INTO lowest, highest FROM _snowflake.run_on_all_rows(
            format('SELECT min(%1$I)::bigint, max(%1$I)::bigint FROM %2$s', k.col, k.tbl)) r(low bigint, high bigint);
    END IF;
    IF s.seqincrement < 0 THEN  -- the same, mirrored
        RETURN _snowflake.share_between(-least(s.reached, lowest), greatest(-s.seqmax::numeric - 1, -room - 1),
                                least(-s.seqmin::numeric, room + 1));
    END IF;
    RETURN _snowflake.share_between(greatest(s.reached, highest),
                                    greatest(coalesce(s.seqmin, 1)::numeric - 1, -room - 1), least(s.seqmax, room));
END
$$;

-- A free name in the parent's schema, such as events_p2025_03. A name that must be shortened gets a
-- digest of the whole, so that tables whose names begin alike do not compete.
CREATE FUNCTION _snowflake.partition_name(
    schema_name text, parent_name text, step interval, local_time timestamp) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    max_bytes int := current_setting('max_identifier_length')::int;
    period text := to_char(local_time, CASE
        WHEN extract(year FROM step) > 0 THEN 'YYYY'
        WHEN extract(month FROM step) > 0 THEN 'YYYY_MM'
        WHEN extract(epoch FROM step) % 86400 = 0 THEN 'YYYY_MM_DD'
        WHEN extract(minute FROM step) = 0 THEN 'YYYY_MM_DD_HH24'
        ELSE 'YYYY_MM_DD_HH24MI' END);
    stem text;
    suffix text;
    candidate text;
BEGIN
    FOR attempt IN 1..1000 LOOP
        stem := parent_name;
        suffix := '_p' || period || CASE WHEN attempt > 1 THEN '_v' || attempt ELSE '' END;
        IF octet_length(stem || suffix) > max_bytes THEN
            suffix := '_' || left(encode(sha256(convert_to(parent_name, getdatabaseencoding())), 'hex'), 6) || suffix;
        END IF;
        WHILE octet_length(stem || suffix) > max_bytes LOOP
            stem := left(stem, -1);
        END LOOP;
        candidate := format('%I.%I', schema_name, stem || suffix);
        IF to_regclass(candidate) IS NULL AND to_regtype(candidate) IS NULL THEN
            RETURN candidate;
        END IF;
    END LOOP;
    RAISE duplicate_table USING
        MESSAGE = format('no free name for a partition of %I.%I', schema_name, parent_name),
        DETAIL = format('The last name tried was %s.', candidate),
        HINT = 'Rename or drop the tables that have those names.';
END
$$;

-- Whether a table is named as above, which is the only sign that we made it. Its parent may have been renamed since.
CREATE FUNCTION _snowflake.is_partition_name(name text) RETURNS boolean
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT name ~ '_p[0-9]{4}(_[0-9]{2}(_[0-9]{2}(_[0-9]{2}([0-9]{2})?)?)?)?(_v[0-9]+)?$'
$$;

-- What a call does with its findings.

-- An accepted blocker becomes a warning.
CREATE FUNCTION _snowflake.with_accepted(findings _snowflake.finding[], accept text[]) RETURNS _snowflake.finding[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT CASE WHEN f.severity = 'blocker' AND f.code = ANY (accept)
                         AND f.code = ANY (_snowflake.acceptable_codes())
                    THEN ROW('warning', f.code, f.object, 'accepted: ' || f.detail, f.sql,
                             f.key_numbers)::_snowflake.finding
                    ELSE f END
        FROM unnest(findings) f)
$$;

-- Blockers first, then warnings by their codes' places.
CREATE FUNCTION _snowflake.in_order(findings _snowflake.finding[]) RETURNS _snowflake.finding[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    unlisted text := (SELECT min(f.code) FROM unnest(findings) f
                      WHERE f.code NOT IN (SELECT c.code FROM _snowflake.finding_codes() c));
BEGIN
    ASSERT unlisted IS NULL, format('code %s is not in finding_codes()', unlisted);
    RETURN ARRAY(SELECT ROW(f.severity, f.code, f.object, f.detail, f.sql, f.key_numbers)::_snowflake.finding
                 FROM unnest(findings) WITH ORDINALITY f LEFT JOIN _snowflake.finding_codes() c USING (code)
                 ORDER BY CASE f.severity WHEN 'blocker' THEN -1 ELSE c.place END, f.ordinality);
END
$$;

-- NULL if none of the blockers can be accepted.
CREATE FUNCTION _snowflake.accept_hint(blockers _snowflake.finding[]) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'To go ahead all the same, pass accept => ' || quote_literal(array_agg(DISTINCT b.code)) || '.'
    FROM unnest(blockers) b WHERE b.code = ANY (_snowflake.acceptable_codes())
$$;

CREATE FUNCTION _snowflake.refuse(job _snowflake.job, findings _snowflake.finding[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    blockers _snowflake.finding[] := ARRAY(SELECT f FROM unnest(findings) f WHERE f.severity = 'blocker');
BEGIN
    IF cardinality(blockers) = 0 THEN
        RETURN;
    END IF;
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('migration of %s is blocked by %s%s', _snowflake.job_name(job), blockers[1].object,
                         ' and ' || nullif(cardinality(blockers) - 1, 0)::text || ' more'),
        DETAIL = (SELECT string_agg(format('%s: %s', b.object, b.detail), E'\n') FROM unnest(blockers[:100]) b),
        HINT = concat_ws(' ',
            _snowflake.accept_hint(blockers),
            (SELECT 'These cannot be accepted: ' || string_agg(DISTINCT b.code, ', ') || '.'
             FROM unnest(blockers) b WHERE b.code <> ALL (_snowflake.acceptable_codes())),
            CASE WHEN cardinality(job.keys) > 1 AND NOT job.skip_blocked
                 THEN 'skip_blocked => true migrates the other keys.' END,
            'The plan takes the same options, and lists these without changing anything.');
END
$$;

-- Keys that are left for the same reason share a message.
CREATE FUNCTION _snowflake.print_warnings(findings _snowflake.finding[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    warning record;
BEGIN
    FOR warning IN
        SELECT string_agg(f.object, ', ' ORDER BY f.ordinality) AS object, f.code, f.detail, f.sql
        FROM unnest(findings) WITH ORDINALITY f WHERE f.severity = 'warning'
        GROUP BY f.code, f.detail, f.sql, CASE WHEN f.code <> 'skipped' THEN f.ordinality END ORDER BY min(f.ordinality)
    LOOP
        RAISE WARNING '%: %', warning.object, warning.detail
            USING DETAIL = concat_ws(E'\n', format('Its code is %s.', warning.code), warning.sql);
    END LOOP;
END
$$;

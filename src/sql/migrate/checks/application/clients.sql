-- The statements that clients have run, from pg_stat_statements.

-- This database's top-level statements that have one of these words, other than the migration's own. `hidden`
-- counts those of other roles that the caller may not see. `obstacle` says why none can be read, if so.
CREATE FUNCTION _snowflake.client_statements(
    wanted text[], OUT ids bigint[], OUT texts text[], OUT total int, OUT hidden int, OUT obstacle text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    schema regnamespace := (SELECT e.extnamespace FROM pg_extension e WHERE e.extname = 'pg_stat_statements');
BEGIN
    IF schema IS NULL THEN
        obstacle := 'is not installed in this database';
        RETURN;
    END IF;
    -- A view from before PostgreSQL 14 has no toplevel, and the name then means the outer column.
    EXECUTE format($query$
        WITH listed AS MATERIALIZED (
            SELECT s.* FROM (SELECT true) assumed(toplevel), LATERAL (
                SELECT queryid, query FROM %s.pg_stat_statements
                WHERE toplevel AND dbid = (SELECT d.oid FROM pg_database d WHERE d.datname = current_database())) s
        ), statement AS MATERIALIZED (
            SELECT queryid, min(query) AS query FROM listed WHERE queryid IS NOT NULL GROUP BY queryid
        ), picked AS (
            SELECT queryid, min(query) AS query FROM statement, unnest(_snowflake.words(query)) word GROUP BY queryid
            HAVING bool_or(word IN (SELECT unnest($1))) AND NOT bool_or(starts_with(word, '_snowflake'))
        )
        SELECT array_agg(queryid), array_agg(query), (SELECT count(*) FROM statement),
               (SELECT count(*) FROM listed WHERE queryid IS NULL)
        FROM picked $query$, schema) INTO ids, texts, total, hidden USING wanted;
EXCEPTION
    WHEN object_not_in_prerequisite_state THEN
        obstacle := 'is not in shared_preload_libraries';
    WHEN insufficient_privilege THEN
        obstacle := 'may not be read by this role';
END
$$;

-- The uses of the keys in those statements, and a sentence on how many could be checked.
CREATE FUNCTION _snowflake.client_uses(m _snowflake.migration, OUT uses _snowflake.key_use[], OUT summary text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    listed record;
BEGIN
    SELECT * INTO listed FROM _snowflake.client_statements('{nextval,currval,lastval}'::text[] || ARRAY(
        SELECT _snowflake.word_of(c.relname) FROM unnest(_snowflake.relations_of(m)) id JOIN pg_class c ON c.oid = id));
    IF listed.obstacle IS NOT NULL THEN
        summary := format('not checked, because pg_stat_statements %s', listed.obstacle);
        RETURN;
    END IF;
    uses := _snowflake.read_uses(m, NULL, NULL, listed.ids, listed.texts);
    summary := concat(
        format('checked against pg_stat_statements, which shows %s for this database', listed.total),
        (SELECT '; ' || nullif(count(*), 0) || ' could not be parsed' FROM unnest(uses) u WHERE u.kind = 'unparsed'),
        '; ' || nullif(listed.hidden, 0) || ' of other roles can be read only with pg_read_all_stats');
END
$$;

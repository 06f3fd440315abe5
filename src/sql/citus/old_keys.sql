-- The records of migrations are on the coordinator. Other nodes ask it for a table's old keys, and keep the answer
-- until the table or a record changes. So one that joins later needs nothing.

CREATE FUNCTION _snowflake.old_keys_of_table(tbl regclass) RETURNS json
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(json_agg(to_jsonb(old) || jsonb_build_object('col', a.attname)), '[]')
    FROM pg_attribute a, _snowflake.old_keys(tbl, a.attname) old
    WHERE a.attrelid = tbl AND a.attnum > 0 AND old.last_key IS NOT NULL
$$;

-- Unless is_required, a coordinator that is not in the metadata counts as having none.
CREATE FUNCTION _snowflake.coordinators_old_keys(tbl regclass, is_required boolean)
RETURNS TABLE (attnum smallint, last_key bigint, older_than timestamptz, settling_bound bigint)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT a.attnum, old.last_key, old.older_than, old.settling_bound
    FROM (SELECT) one LEFT JOIN _snowflake.ask_nodes(
             format('SELECT _snowflake.old_keys_of_table(pg_catalog.to_regclass(%L))', tbl), '{0}') n ON true,
         json_to_recordset(CASE WHEN is_required OR n.node IS NOT NULL
                                THEN _snowflake.required_answer(n.node, n.has_answered, n.answer)::json END)
             old(col name, last_key bigint, older_than timestamptz, settling_bound bigint)
    JOIN pg_attribute a ON a.attrelid = tbl AND a.attname = old.col
$$;

-- Makes this node's connections forget the answers, once the transaction commits.
CREATE FUNCTION _snowflake.forget_old_keys() RETURNS void
    AS 'MODULE_PATHNAME', 'snowflake_forget_old_keys' LANGUAGE c;

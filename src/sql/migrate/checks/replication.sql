-- What a migration does to those who consume the tables' changes.

CREATE FUNCTION _snowflake.replication_findings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH published AS MATERIALIZED (
        SELECT 'publication ' || quote_ident(p.pubname) AS object, t.relid
        FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
    ), changed AS MATERIALIZED (
        SELECT f.rel, f.key_number, f.remaps FROM unnest(m.family) f WHERE f.changes
    )
    SELECT 'warning', 'logical_slot', 'replication slot ' || quote_ident(s.slot_name),
           format('its consumer never hears that the keys in %s changed; give it a new snapshot afterwards',
                  _snowflake.name_list(array_agg(DISTINCT c.rel::text))), NULL, array_agg(DISTINCT c.key_number)
    FROM pg_replication_slots s, changed c JOIN pg_class t ON t.oid = c.rel
    WHERE s.slot_type = 'logical' AND s.database = current_database() AND c.remaps AND t.relpersistence = 'p'
    GROUP BY s.slot_name
    UNION ALL
    SELECT 'warning', 'publication', p.object,
           format(CASE WHEN bool_or(c.remaps)
                       THEN 'logical subscribers of %s do not receive the new IDs; '
                            'change their tables and copy them afresh'
                       ELSE 'logical subscribers of %s need the same columns widened first' END,
                  _snowflake.name_list(array_agg(DISTINCT c.rel::text))), NULL, array_agg(DISTINCT c.key_number)
    FROM published p JOIN changed c ON c.rel = p.relid GROUP BY p.object
    UNION ALL
    SELECT 'warning', 'publishes_records', p.object,
           'it includes the extension''s record of migrations, so its subscribers need the extension first', NULL, NULL
    FROM published p WHERE p.relid = '_snowflake.state_store'::regclass
    UNION ALL
    SELECT 'warning', 'subscription', _snowflake.name_list(array_agg(DISTINCT f.rel::text)),
           'it is filled by a logical subscription, whose publisher goes on sending its own keys', NULL,
           array_agg(DISTINCT f.key_number)
    FROM unnest(m.family) f JOIN pg_subscription_rel s ON s.srrelid = f.rel GROUP BY s.srsubid
$$;

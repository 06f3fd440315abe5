\set VERBOSITY terse
CREATE SCHEMA forgotten;
SET search_path = forgotten, public;
CREATE TABLE plain (id bigint PRIMARY KEY DEFAULT snowflake_nextval());
CREATE TABLE tweets (id bigint PRIMARY KEY DEFAULT snowflake_nextval('twitter'));
CREATE TABLE messages (id bigint PRIMARY KEY DEFAULT snowflake_nextval('discord'), ref bigint);
CREATE TABLE counted (id bigserial PRIMARY KEY, other bigint DEFAULT snowflake_nextval('tsid', 3));

-- A column's layout, however its default names it
CREATE FUNCTION app_layout() RETURNS snowflake_layout LANGUAGE plpgsql IMMUTABLE
    AS $$ BEGIN RETURN 'sonyflake'; END $$;
CREATE FUNCTION next_id() RETURNS bigint LANGUAGE sql AS $$ SELECT snowflake_nextval('js53') $$;
CREATE DOMAIN app_id AS bigint DEFAULT snowflake_nextval('pgedge') CHECK (VALUE > 0);
CREATE TABLE several (
    named bigint DEFAULT snowflake_nextval(layout => app_layout()),
    wrapped bigint DEFAULT next_id(),
    of_domain app_id,
    computed bigint DEFAULT snowflake_nextval() / 2,
    unsettled bigint DEFAULT snowflake_nextval(current_setting('app.layout')),
    identity bigint GENERATED ALWAYS AS IDENTITY);
SELECT attname, snowflake_layout_of('several', attname) FROM pg_attribute
WHERE attrelid = 'several'::regclass AND attnum > 0 ORDER BY attnum;
SELECT snowflake_layout_of('plain') AS plain, snowflake_layout_of('counted') AS counted,
    snowflake_layout_of('counted', 'other') AS other, snowflake_layout_of(NULL) AS of_null,
    snowflake_layout_of('plain_pkey') AS of_index;
SELECT snowflake_layout_of('several');
SELECT snowflake_layout_of('plain', 'nope');
CREATE TABLE whole (LIKE messages INCLUDING DEFAULTS) PARTITION BY RANGE (id);
CREATE TABLE part (ref bigint, id bigint NOT NULL);
ALTER TABLE whole ATTACH PARTITION part DEFAULT;
SELECT snowflake_layout_of('whole') AS whole, snowflake_layout_of('part') AS part;

\set VERBOSITY default
SELECT snowflake_timestamp(id) FROM messages;
\set VERBOSITY terse

CREATE VIEW barred WITH (security_barrier) AS SELECT id FROM messages;
CREATE FUNCTION made(bigint) RETURNS timestamptz LANGUAGE sql IMMUTABLE
    AS $$ SELECT snowflake_timestamp($1) $$;
CREATE FUNCTION outcome(query text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE 'EXPLAIN ' || query;
    RETURN 'planned';
EXCEPTION WHEN invalid_parameter_value THEN
    RETURN 'refused';
END $$;

-- All refused, even with the rewriting off
SET snowflake.rewrite_time_filters = off;
SELECT outcome(query), query FROM unnest(ARRAY[
    'SELECT FROM messages WHERE snowflake_timestamp(id) > now()',
    'SELECT FROM messages ORDER BY snowflake_worker(id)',
    'SELECT snowflake_sequence(id) FROM messages GROUP BY id',
    'SELECT FROM messages, snowflake_parts(id) p WHERE p.worker = 1',
    'SELECT snowflake_worker(id) FROM tweets',
    'SELECT snowflake_json(id) FROM tweets',
    'SELECT snowflake_timestamp(max(id)) FROM messages',
    'SELECT made(id) FROM messages',
    'SELECT snowflake_timestamp(ref) FROM messages',
    'SELECT snowflake_timestamp(id) FROM barred',
    'SELECT snowflake_timestamp(id) FROM part',
    'SELECT snowflake_timestamp(of_domain) FROM several',
    'SELECT snowflake_timestamp(m.id) FROM plain LEFT JOIN messages m USING (id)',
    'SELECT snowflake_timestamp(id) FROM (TABLE plain UNION ALL TABLE barred) u',
    'SELECT snowflake_timestamp(id) FROM (TABLE messages LIMIT 1) m',
    'WITH m AS MATERIALIZED (TABLE messages) SELECT snowflake_timestamp(id) FROM m',
    'WITH m AS (DELETE FROM messages RETURNING id) SELECT snowflake_timestamp(id) FROM m',
    'SELECT (SELECT snowflake_timestamp(m.id) FROM plain) FROM messages m',
    'SELECT snowflake_timestamp(id) FROM messages WHERE ref IN (TABLE plain)',
    'SELECT FROM plain WHERE EXISTS (SELECT FROM messages WHERE snowflake_worker(id) = 1)',
    'INSERT INTO messages DEFAULT VALUES RETURNING snowflake_timestamp(id)',
    'UPDATE messages SET ref = snowflake_worker(id)'
]) query;
RESET snowflake.rewrite_time_filters;

-- All planned: the answer is right, or the column is another one
CREATE TABLE checked (id bigint REFERENCES plain CHECK (snowflake_timestamp(id) > '2020-01-01Z'));
SET constraint_exclusion = on;
SELECT outcome(query), query FROM unnest(ARRAY[
    'SELECT snowflake_parts(id) FROM plain',
    'SELECT snowflake_timestamp(id), snowflake_sequence(id) FROM tweets',
    'SELECT snowflake_timestamp(id, ''discord'') FROM messages',
    'SELECT snowflake_timestamp(id, ''default'') FROM messages',
    'SELECT snowflake_timestamp(id) FROM (TABLE plain EXCEPT TABLE barred) u',
    'SELECT FROM messages, checked c WHERE c.id > 0',
    'SELECT EXISTS (SELECT FROM plain WHERE snowflake_worker(id) = ref) FROM messages',
    'SELECT (SELECT 1 FROM plain, LATERAL (TABLE plain UNION ALL
       SELECT worker FROM snowflake_parts(plain.id)) s) FROM messages',
    'WITH RECURSIVE r AS (TABLE plain UNION TABLE r) SELECT snowflake_timestamp(id) FROM r'
]) query;

SET client_min_messages = warning;
DROP SCHEMA forgotten CASCADE;

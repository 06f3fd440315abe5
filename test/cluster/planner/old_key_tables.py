"""Tables with old keys, one ID of 2019 and new IDs, and views of them."""

from time_plans import TIME

SOON, PAST = "now() + interval '2 days'", "now() - interval '90 days'"
OLD, NEW = 2000, 3
SCHEMA = f"""
CREATE TABLE visit (id serial PRIMARY KEY, owner int NOT NULL DEFAULT 1, kind text DEFAULT 'new');
INSERT INTO visit (kind) SELECT 'old' FROM generate_series(2, {OLD});
INSERT INTO visit VALUES (-7, 1, 'old');
CREATE TABLE click (id int REFERENCES visit ON DELETE CASCADE, owner int, kind text);
CREATE INDEX ON click (id);
CREATE TABLE slice (id bigserial PRIMARY KEY, owner int, kind text) PARTITION BY RANGE (id);
CREATE TABLE slice_low PARTITION OF slice FOR VALUES FROM (MINVALUE) TO (1000);
CREATE TABLE slice_high PARTITION OF slice DEFAULT;
INSERT INTO slice TABLE visit;
CALL snowflake_migrate('visit');
CALL snowflake_migrate('slice');
INSERT INTO visit VALUES (snowflake_nextval_at('2019-05-01Z', 'visit'), 1, 'imported');
INSERT INTO visit SELECT FROM generate_series(1, {NEW});
INSERT INTO slice SELECT * FROM visit WHERE kind <> 'old';
INSERT INTO click TABLE visit;
CREATE TABLE fresh (LIKE visit INCLUDING ALL);
CREATE VIEW dated AS SELECT *, {TIME} AS at FROM visit;
CREATE VIEW guarded WITH (security_barrier) AS TABLE dated;
CREATE VIEW united AS TABLE visit UNION ALL TABLE fresh;
CREATE VIEW united_dated AS
    SELECT *, {TIME} AS at FROM click UNION ALL SELECT *, {TIME} FROM fresh;
CREATE VIEW united_keys AS SELECT *, {TIME} AS at FROM visit UNION ALL SELECT *, {TIME} FROM fresh;
CREATE MATERIALIZED VIEW copied AS TABLE visit;
CREATE FUNCTION made(id bigint) RETURNS timestamptz LANGUAGE sql IMMUTABLE RETURN {TIME};
ANALYZE visit, click, slice;
"""

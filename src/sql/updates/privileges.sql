-- Keeps the privileges that users granted or revoked on the extension's objects.
--
-- A GRANT in an extension's script records the object's whole ACL as the extension's own, and
-- pg_dump then leaves it out. So users' changes are taken off before the source runs, and put back
-- afterwards from outside the extension. An object that was made anew gets its predecessor's.

-- Whatever has an ACL: schemas, routines, relations and columns. `name` lacks the prefix of 0.1.0's internals.
CREATE FUNCTION _snowflake_update.objects()
RETURNS TABLE (classid oid, objid oid, col name, name text, arguments text, target text, owner oid,
               acl aclitem[], initial_acl aclitem[])
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT o.classid, o.objid, o.col,
           CASE WHEN starts_with(o.name, '_snowflake_') THEN substr(o.name, 12) ELSE o.name END,
           o.arguments, o.target, o.owner, coalesce(o.acl, acldefault(o.kind::"char", o.owner)),
           coalesce(i.initprivs, acldefault(o.kind::"char", o.owner))
    FROM (SELECT n.tableoid, n.oid, 0, ''::name, n.nspname::text, '', format('SCHEMA %I', n.nspname), 'n',
                 n.nspowner, n.nspacl
          FROM pg_namespace n JOIN _snowflake_update.members() m ON (m.classid, m.objid) = (n.tableoid, n.oid)
          UNION ALL
          SELECT p.tableoid, p.oid, 0, ''::name, p.proname::text, oidvectortypes(p.proargtypes),
                 'ROUTINE ' || p.oid::regprocedure::text, 'f', p.proowner, p.proacl
          FROM pg_proc p JOIN _snowflake_update.members() m ON (m.classid, m.objid) = (p.tableoid, p.oid)
          UNION ALL
          SELECT c.tableoid, c.oid, a.attnum, a.attname, c.relname::text, '', c.oid::regclass::text,
                 a.kind, c.relowner, a.acl
          FROM pg_class c JOIN _snowflake_update.members() m ON (m.classid, m.objid) = (c.tableoid, c.oid),
               LATERAL (SELECT 0, ''::name, CASE c.relkind WHEN 'S' THEN 's' ELSE 'r' END, c.relacl
                        UNION ALL
                        SELECT attnum, attname, 'c', attacl FROM pg_attribute
                        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) a(attnum, attname, kind, acl)
         ) o(classid, objid, attnum, col, name, arguments, target, kind, owner, acl)
    LEFT JOIN pg_init_privs i ON (i.classoid, i.objoid, i.objsubid) = (o.classid, o.objid, o.attnum)
$$;

-- How each ACL differs from what the extension gave, which is only ever to PUBLIC or a built-in
-- role. `grantor` is NULL for the owner. A grant follows the one that gave its grantor the option.
CREATE FUNCTION _snowflake_update.changes()
RETURNS TABLE (classid oid, objid oid, col name, granted boolean, privilege text, grantee oid,
               grantable boolean, grantor oid, place bigint)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT o.classid, o.objid, o.col, bool_or(a.present), a.privilege, a.grantee, a.grantable, a.grantor, max(a.place)
    FROM _snowflake_update.objects() o,
         LATERAL (SELECT true, privilege_type, grantee, is_grantable, nullif(grantor, o.owner), ordinality
                  FROM aclexplode(nullif(o.acl, '{}')) WITH ORDINALITY
                  UNION ALL
                  SELECT false, privilege_type, grantee, is_grantable, NULL, 0
                  FROM aclexplode(nullif(o.initial_acl, '{}')) WHERE grantee < 16384 AND grantee <> grantor
                 ) a(present, privilege, grantee, grantable, grantor, place)
    WHERE a.grantee <> o.owner
    GROUP BY o.classid, o.objid, o.col, a.privilege, a.grantee, a.grantable, a.grantor HAVING count(*) = 1
$$;

CREATE UNLOGGED TABLE _snowflake_update.released_objects AS
    SELECT classid, objid, col, name, arguments FROM _snowflake_update.objects();
CREATE UNLOGGED TABLE _snowflake_update.released_changes AS SELECT * FROM _snowflake_update.changes();

-- Each released object with what stands for it now: itself, or else a new one of its name whose
-- arguments start with its own.
CREATE FUNCTION _snowflake_update.successors()
RETURNS TABLE (classid oid, old_objid oid, objid oid, col name, target text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT was.classid, was.objid, o.objid, o.col, o.target
    FROM _snowflake_update.released_objects was JOIN _snowflake_update.objects() o USING (classid, col, name)
    WHERE NOT _snowflake_update.is_set_aside(o.classid, o.objid)
      AND (o.objid = was.objid
           OR _snowflake_update.is_set_aside(was.classid, was.objid) AND starts_with(o.arguments, was.arguments)
              AND (o.classid, o.objid) NOT IN (SELECT classid, objid FROM _snowflake_update.released_objects))
$$;

CREATE FUNCTION _snowflake_update.set_privilege(change _snowflake_update.released_changes, target text, held boolean)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake_update.run_outside_extension(
        format(CASE WHEN NOT held THEN 'REVOKE %s ON %s FROM %s CASCADE'
                    WHEN change.grantable THEN 'GRANT %s ON %s TO %s WITH GRANT OPTION'
                    ELSE 'GRANT %s ON %s TO %s' END,
               change.privilege || CASE change.col WHEN '' THEN '' ELSE format(' (%I)', change.col) END, target,
               CASE change.grantee WHEN 0 THEN 'PUBLIC' ELSE change.grantee::regrole::text END),
        coalesce(change.grantor, (SELECT r.oid FROM pg_roles r WHERE r.rolname = current_user)))
$$;

-- What others granted goes with the owner's grant to them.
CREATE PROCEDURE _snowflake_update.undo_changes()
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake_update.set_privilege(ROW(c.*), s.target, NOT c.granted)
    FROM _snowflake_update.changes() c JOIN _snowflake_update.successors() s USING (classid, objid, col)
    WHERE c.grantor IS NULL ORDER BY c.granted DESC
$$;

CREATE PROCEDURE _snowflake_update.redo_changes()
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake_update.set_privilege(c, s.target, c.granted)
    FROM _snowflake_update.released_changes c
    JOIN _snowflake_update.successors() s ON (s.classid, s.old_objid, s.col) = (c.classid, c.objid, c.col)
    ORDER BY c.granted, c.grantor IS NOT NULL, c.col, c.place
$$;

CALL _snowflake_update.undo_changes();

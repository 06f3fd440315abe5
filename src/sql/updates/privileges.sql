-- Keeps the privileges that users granted or revoked on the extension's objects.
--
-- A GRANT in an extension's script records the object's whole ACL as the extension's own, and
-- pg_dump then leaves it out. So users' changes are taken off before the source runs, and put back
-- afterwards from outside the extension. An object that was made anew gets its predecessor's.
-- What default privileges gave is not put back, if it opens something that is not for all.

-- Whatever has an ACL: schemas, routines, types, relations and columns. `name` lacks the prefix of 0.1.0's internals.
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
          SELECT t.tableoid, t.oid, 0, ''::name, t.typname::text, '', 'TYPE ' || t.oid::regtype::text, 'T',
                 t.typowner, t.typacl
          FROM pg_type t JOIN _snowflake_update.members() m ON (m.classid, m.objid) = (t.tableoid, t.oid)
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

CREATE UNLOGGED TABLE _snowflake_update.released_objects AS SELECT * FROM _snowflake_update.objects();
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
    SELECT _snowflake_update.set_privilege(c, s.target, NOT c.granted)
    FROM _snowflake_update.released_changes c JOIN _snowflake_update.successors() s USING (classid, objid, col)
    WHERE c.grantor IS NULL ORDER BY c.granted DESC
$$;

CREATE FUNCTION _snowflake_update.gives(acl aclitem[], role oid, privilege text) RETURNS boolean
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM aclexplode(nullif(acl, '{}')) a WHERE (a.grantee, a.privilege_type) = (role, privilege))
$$;

-- Whether a grant came from default privileges. If the release's script granted anything on the object, it recorded
-- those as the extension's own. But 0.1.0 granted nothing on the lease tables, and the update to 0.2.0 recorded them
-- as users'. There a witness shows it: an object that is open to all, and yet was granted to the role in the same way.
CREATE FUNCTION _snowflake_update.is_from_defaults(c _snowflake_update.released_changes) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake_update.gives(o.initial_acl, c.grantee, c.privilege)
           OR _snowflake_update.gives(witness.acl, c.grantee, c.privilege)
              AND (_snowflake_update.gives(witness.initial_acl, c.grantee, c.privilege)
                   AND (c.grantee, c.privilege) <> (0, 'SELECT')  -- the release's own grant
                   OR EXISTS (SELECT FROM pg_default_acl d, pg_extension e
                              WHERE e.extname = 'snowflake' AND d.defaclnamespace IN (0, e.extnamespace)
                                AND (d.defaclrole, d.defaclobjtype) = (o.owner, kind.letter)
                                AND _snowflake_update.gives(d.defaclacl, c.grantee, c.privilege)))
              AND (c.grantee, c.privilege) <> (0, 'EXECUTE')  -- the releases revoked that, whatever the defaults
    FROM _snowflake_update.released_objects o,
         LATERAL (SELECT 'snowflake_lastval', 'f'::"char" WHERE o.classid = 'pg_proc'::regclass
                  UNION ALL
                  SELECT CASE o.name WHEN 'mark' THEN 'mark' ELSE 'snowflake_status' END,
                         CASE o.name WHEN 'mark' THEN 'S' ELSE 'r' END::"char"
                  WHERE o.classid = 'pg_class'::regclass) kind(witness, letter)
         JOIN _snowflake_update.released_objects witness
             ON (witness.name, witness.col) = (kind.witness, '')
    WHERE (o.classid, o.objid, o.col) = (c.classid, c.objid, c.col) AND witness.classid = o.classid
      AND c.col = '' AND c.granted AND c.grantor IS NULL
$$;

-- Call it while the objects have only the extension's own privileges. A role may have relied on such a grant, so each
-- is reported. What that role passed on becomes the owner's grant.
CREATE PROCEDURE _snowflake_update.forget_default_grants()
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lost text;
BEGIN
    WITH forgotten AS (
        DELETE FROM _snowflake_update.released_changes c
        USING _snowflake_update.successors() s JOIN _snowflake_update.objects() o USING (classid, objid, col)
        WHERE (s.classid, s.old_objid, s.col) = (c.classid, c.objid, c.col)
          AND NOT _snowflake_update.gives(o.acl, 0, c.privilege) AND _snowflake_update.is_from_defaults(c)
        RETURNING c.*, s.target, o.name
    ), passed_on AS (
        UPDATE _snowflake_update.released_changes c SET grantor = NULL FROM forgotten f
        WHERE (c.classid, c.objid, c.privilege, c.grantor) = (f.classid, f.objid, f.privilege, f.grantee))
    SELECT string_agg(DISTINCT format('%s on %s', CASE f.grantee WHEN 0 THEN 'PUBLIC' ELSE f.grantee::regrole::text END,
                                      f.target), E'\n')
    INTO lost FROM forgotten f
    WHERE f.name IN ('snowflake_nextval', 'snowflake_reset_clock') OR starts_with(f.name, 'snowflake_lease');
    IF lost IS NOT NULL THEN
        RAISE WARNING 'revoked what default privileges had given on guarded objects of snowflake'
            USING DETAIL = lost, HINT = 'If a role needs one of them, give it with a GRANT that names the object.';
    END IF;
END
$$;

CREATE PROCEDURE _snowflake_update.redo_changes()
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake_update.set_privilege(c, s.target, c.granted)
    FROM _snowflake_update.released_changes c
    JOIN _snowflake_update.successors() s ON (s.classid, s.old_objid, s.col) = (c.classid, c.objid, c.col)
    ORDER BY c.granted, c.grantor IS NOT NULL, c.col, c.place
$$;

CALL _snowflake_update.undo_changes();

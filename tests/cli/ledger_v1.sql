-- Letters 0 and 1 are stored, and 2 and 3 in doubt.
BEGIN TRANSACTION;
CREATE TABLE requests (
        id integer primary key autoincrement,
        destination text not null,  -- a stream's id
        source text not null,       -- a stream's id, or empty for a file that does not name its stream
        oldest_ms integer not null,
        newest_ms integer not null,
        state text not null,
        salt blob not null,         -- what the letters' new ids are made from
        keys blob not null          -- 16 bytes for each letter
    );
INSERT INTO "requests" VALUES(1,'DESTINATION','SOURCE',1790164800000,1790164801000,'sent',X'60268DA72B336CB49E3F7BD2B63BD4E9',X'1E0980D7938F22DFC0049B0698DB3AFC66ADD4EBAAECF851CDCF530D21040ECE');
INSERT INTO "requests" VALUES(2,'DESTINATION','SOURCE',1790164802000,1790164803000,'in doubt',X'60268DA72B336CB49E3F7BD2B63BD4E9',X'6D481BE1360387F5412A6BA230EB06DE10139D71E1594EA03BE76889B80B48E8');
CREATE TABLE secret (id integer primary key check (id = 1), salt blob not null);
INSERT INTO "secret" VALUES(1,X'4421037763B6956D705EE7D47289EA06');
CREATE INDEX by_time on requests (destination, newest_ms, oldest_ms, source);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('requests',2);
COMMIT;
PRAGMA user_version = 1;

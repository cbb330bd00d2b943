-- A data folder as format 1 wrote it. Never regenerate this.
BEGIN TRANSACTION;
CREATE TABLE chunks (  -- the records before position `stop`: K2's JSON for each, one a line
        stream text not null, stop integer not null, stored_ms integer not null, records blob not null,
        primary key (stream, stop)
    );
INSERT INTO "chunks" VALUES('aa75fe2824a4e2ec108fbd6c2a682e5b',6,1790000000000,X'7B2274696D657374616D705F6D73223A313030302C22636F6E74656E74223A222F773D3D222C2268656164657273223A7B226B223A2276227D7D0A7B2274696D657374616D705F6D73223A313030312C22636F6E74656E74223A224D513D3D227D0A7B2274696D657374616D705F6D73223A313030322C22636F6E74656E74223A224D673D3D227D0A7B2274696D657374616D705F6D73223A313030332C22636F6E74656E74223A224D773D3D227D0A7B2274696D657374616D705F6D73223A313030342C22636F6E74656E74223A224E413D3D227D0A7B2274696D657374616D705F6D73223A313030352C22636F6E74656E74223A224E513D3D227D');
CREATE TABLE streams (id text primary key, state text not null);
INSERT INTO "streams" VALUES('aa75fe2824a4e2ec108fbd6c2a682e5b','{"name":"orders","settings":{"retention_seconds":604800,"http":{"enabled":true,"authentication":true},"worker_binding":{"enabled":true}},"created_ms":1790000000000,"modified_ms":1790000000000,"first":0,"end":6,"size":253,"loaded_files":[],"subscriptions":[{"id":"3b5b3a6717d8afebd10fdbb6afaec92a","name":"billing","start_at":"earliest","created_ms":1790000000000,"cursor":3,"leases":{"b":["7b35d4ef7fa02da00780bc68da7fc429",2,3,1790000300000]},"returned":[[1,2]]}]}');
CREATE TABLE traffic (  -- bytes of content in each five minutes
        stream text not null, start_ms integer not null, input text not null, bytes integer not null,
        primary key (stream, start_ms, input)
    ) without rowid;
INSERT INTO "traffic" VALUES('aa75fe2824a4e2ec108fbd6c2a682e5b',0,'http',6);
CREATE INDEX chunks_by_age on chunks (stream, stored_ms, stop);
COMMIT;
PRAGMA user_version = 1;

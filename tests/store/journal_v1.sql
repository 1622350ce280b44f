BEGIN TRANSACTION;
CREATE TABLE ferrule_chats (
	id VARCHAR(200) NOT NULL, 
	owner TEXT, 
	title TEXT NOT NULL, 
	created DOUBLE NOT NULL, 
	updated DOUBLE NOT NULL, 
	length BIGINT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "ferrule_chats" VALUES('old','one','Look',1.79820654509594345096e+09,1.79820654606142663958e+09,36);
CREATE TABLE ferrule_entries (
	chat VARCHAR(200) NOT NULL, 
	number BIGINT NOT NULL, 
	run VARCHAR(200) NOT NULL, 
	lane TEXT NOT NULL, 
	kind VARCHAR(20) NOT NULL, 
	time DOUBLE NOT NULL, 
	data TEXT NOT NULL, 
	PRIMARY KEY (chat, number)
);
INSERT INTO "ferrule_entries" VALUES('old',0,'707fa4dba0bee834','','run',1.7982065450953557492e+09,'{"agent":"agent","model":"compatible:scripted","context":{"user":"one"}}');
INSERT INTO "ferrule_entries" VALUES('old',1,'707fa4dba0bee834','','message',1.7982065450953557492e+09,'{"role":"user","content":"Look","metadata":{}}');
INSERT INTO "ferrule_entries" VALUES('old',2,'707fa4dba0bee834','','step',1.7982065450953557492e+09,'{"progress":{"outcomes":[],"asking":{}},"usage":{},"calls":0}');
INSERT INTO "ferrule_entries" VALUES('old',3,'707fa4dba0bee834','','message',1.79820654594687962535e+09,'{"role":"assistant","content":"Hm","reasoning":"Think","tool_calls":[{"id":"id_1","name":"look","arguments":{"key":"1"}}],"native":{"origin":"compatible/chat/127.0.0.1/scripted","data":{"reasoning_field":"reasoning_content","text_length":2,"calls":1,"prefix":null}},"metadata":{"finish_reason":"tool_calls","api_metadata":{"id":"reply","model":"scripted","finish_reason":"tool_calls","mode":{"name":"native","reason":"it was asked for","dialect":"hermes"}}}}');
INSERT INTO "ferrule_entries" VALUES('old',4,'707fa4dba0bee834','','call',1.79820654594687962535e+09,'{"record":{"id":"id_1","name":"look","arguments":{"key":1},"state":"ready","repairs":["read ''key'' as integer, not as a string"],"audit":{}},"content":"","images":[]}');
INSERT INTO "ferrule_entries" VALUES('old',5,'707fa4dba0bee834','','step',1.79820654594687962535e+09,'{"progress":{"steps":1,"tokens":15,"seconds":0.009873646000414738,"has_called":true,"outcomes":[],"asking":{"input_tokens":10,"output_tokens":5,"charges":[{"price_list":null,"model":"scripted","input_tokens":10,"output_tokens":5}]}},"usage":{"input_tokens":10,"output_tokens":5,"charges":[{"price_list":null,"model":"scripted","input_tokens":10,"output_tokens":5}]},"calls":0}');
INSERT INTO "ferrule_entries" VALUES('old',6,'707fa4dba0bee834','','call',1.79820654595780229567e+09,'{"record":{"id":"id_1","name":"look","arguments":{"key":1},"state":"started","repairs":["read ''key'' as integer, not as a string"],"audit":{}},"content":"","images":[]}');
INSERT INTO "ferrule_entries" VALUES('old',7,'707fa4dba0bee834','','step',1.79820654595780229567e+09,'{"progress":{"steps":1,"tokens":15,"seconds":0.8623327850000351,"has_called":true,"outcomes":[],"asking":{"input_tokens":10,"output_tokens":5,"charges":[{"price_list":null,"model":"scripted","input_tokens":10,"output_tokens":5}]}},"usage":{},"calls":0}');
INSERT INTO "ferrule_entries" VALUES('old',8,'707fa4dba0bee834','','call',1.7982065459702069759e+09,'{"record":{"id":"id_1","name":"look","arguments":{"key":1},"state":"finished","result":"[image 1]","success":true,"duration_ms":0.568,"repairs":["read ''key'' as integer, not as a string"],"audit":{}},"content":"[image 1]","images":[{"data":"iVBORwD/","media_type":"image/png"}]}');
INSERT INTO "ferrule_entries" VALUES('old',9,'707fa4dba0bee834','','audit',1.7982065459702069759e+09,'{"audit":{"id":"id_1","parent":null,"time":"2026-12-25T13:49:05.969+00:00","tool_name":"look","arguments":{"key":1},"result_summary":"[image 1]","duration_ms":0.568,"success":true,"error":null,"repairs":["read ''key'' as integer, not as a string"],"cached":false},"spent":[[1.0,{"input_tokens":10,"output_tokens":5,"charges":[{"price_list":null,"model":"scripted","input_tokens":10,"output_tokens":5}]}]]}');
INSERT INTO "ferrule_entries" VALUES('old',10,'707fa4dba0bee834','','step',1.7982065459702069759e+09,'{"progress":{"steps":1,"tokens":15,"seconds":0.8743263830001524,"has_called":true,"outcomes":[],"asking":{"input_tokens":10,"output_tokens":5,"charges":[{"price_list":null,"model":"scripted","input_tokens":10,"output_tokens":5}]}},"usage":{},"calls":1}');
INSERT INTO "ferrule_entries" VALUES('old',11,'707fa4dba0bee834','','message',1.79820654597420668597e+09,'{"role":"tool","content":"[image 1]","images":[{"data":"iVBORwD/","media_type":"image/png"}],"tool_call_id":"id_1","tool_name":"look","metadata":{}}');
INSERT INTO "ferrule_entries" VALUES('old',12,'707fa4dba0bee834','','step',1.79820654597420668597e+09,'{"progress":{"steps":1,"tokens":15,"seconds":0.8787239290004436,"has_called":true,"outcomes":["b2a9aa252372ada1"],"asking":{"input_tokens":10,"output_tokens":5,"charges":[{"price_list":null,"model":"scripted","input_tokens":10,"output_tokens":5}]}},"usage":{},"calls":1}');
INSERT INTO "ferrule_entries" VALUES('old',13,'707fa4dba0bee834','','message',1.79820654599186968798e+09,'{"role":"assistant","content":"Found","metadata":{"finish_reason":"stop","api_metadata":{"id":"reply","model":"scripted","finish_reason":"stop","mode":{"name":"native","reason":"it was asked for","dialect":"hermes"}},"tool_call_audits":[{"id":"id_1","parent":null,"time":"2026-12-25T13:49:05.969+00:00","tool_name":"look","arguments":{"key":1},"result_summary":"[image 1]","duration_ms":0.568,"success":true,"error":null,"repairs":["read ''key'' as integer, not as a string"],"cached":false}]}}');
INSERT INTO "ferrule_entries" VALUES('old',14,'707fa4dba0bee834','','step',1.79820654599186968798e+09,'{"progress":{"steps":2,"tokens":30,"seconds":0.8879992940001102,"has_called":true,"outcomes":[],"asking":{"input_tokens":10,"output_tokens":5,"charges":[{"price_list":null,"model":"scripted","input_tokens":10,"output_tokens":5}]}},"usage":{"input_tokens":10,"output_tokens":5,"charges":[{"price_list":null,"model":"scripted","input_tokens":10,"output_tokens":5}]},"calls":1}');
INSERT INTO "ferrule_entries" VALUES('old',15,'707fa4dba0bee834','','end',1.79820654599186968798e+09,'{"status":"done","reason":null,"text":"Found","output":null}');
INSERT INTO "ferrule_entries" VALUES('old',16,'d5b95a41bf5ab912','','run',1.79820654600199365618e+09,'{"agent":"agent","model":"compatible:scripted","context":{"user":"one"}}');
INSERT INTO "ferrule_entries" VALUES('old',17,'d5b95a41bf5ab912','','message',1.79820654600199365618e+09,'{"role":"user","content":"Pay","metadata":{}}');
INSERT INTO "ferrule_entries" VALUES('old',18,'d5b95a41bf5ab912','','step',1.79820654600199365618e+09,'{"progress":{"outcomes":[],"asking":{}},"usage":{},"calls":0}');
INSERT INTO "ferrule_entries" VALUES('old',19,'d5b95a41bf5ab912','','message',1.79820654601064944264e+09,'{"role":"assistant","tool_calls":[{"id":"h","name":"helper","arguments":{"task":"Pay"}}],"metadata":{"finish_reason":"tool_calls","api_metadata":{"id":"reply","model":"scripted","finish_reason":"tool_calls","mode":{"name":"native","reason":"it was asked for","dialect":"hermes"}}}}');
INSERT INTO "ferrule_entries" VALUES('old',20,'d5b95a41bf5ab912','','call',1.79820654601064944264e+09,'{"record":{"id":"h","name":"helper","arguments":{"task":"Pay"},"state":"ready","audit":{}},"content":"","images":[]}');
INSERT INTO "ferrule_entries" VALUES('old',21,'d5b95a41bf5ab912','','step',1.79820654601064944264e+09,'{"progress":{"steps":1,"tokens":15,"seconds":0.0031649700003981707,"has_called":true,"outcomes":[],"asking":{"input_tokens":10,"output_tokens":5,"charges":[{"price_list":null,"model":"scripted","input_tokens":10,"output_tokens":5}]}},"usage":{"input_tokens":10,"output_tokens":5,"charges":[{"price_list":null,"model":"scripted","input_tokens":10,"output_tokens":5}]},"calls":0}');
INSERT INTO "ferrule_entries" VALUES('old',22,'d5b95a41bf5ab912','','call',1.79820654602139329909e+09,'{"record":{"id":"h","name":"helper","arguments":{"task":"Pay"},"state":"started","audit":{}},"content":"","images":[]}');
INSERT INTO "ferrule_entries" VALUES('old',23,'d5b95a41bf5ab912','','step',1.79820654602139329909e+09,'{"progress":{"steps":1,"tokens":15,"seconds":0.019306490000417398,"has_called":true,"outcomes":[],"asking":{"input_tokens":10,"output_tokens":5,"charges":[{"price_list":null,"model":"scripted","input_tokens":10,"output_tokens":5}]}},"usage":{},"calls":0}');
INSERT INTO "ferrule_entries" VALUES('old',24,'d5b95a41bf5ab912.h','h','run',1.79820654602522039412e+09,'{"agent":"helper","model":"compatible:scripted","context":null}');
INSERT INTO "ferrule_entries" VALUES('old',25,'d5b95a41bf5ab912.h','h','message',1.79820654602522039412e+09,'{"role":"user","content":"Pay","metadata":{}}');
INSERT INTO "ferrule_entries" VALUES('old',26,'d5b95a41bf5ab912.h','h','step',1.79820654602522039412e+09,'{"progress":{"outcomes":[],"asking":{}},"usage":{},"calls":0}');
INSERT INTO "ferrule_entries" VALUES('old',27,'d5b95a41bf5ab912.h','h','message',1.79820654603834128378e+09,'{"role":"assistant","tool_calls":[{"id":"p","name":"pay","arguments":{"amount":5}}],"metadata":{"finish_reason":"tool_calls","api_metadata":{"id":"reply","model":"scripted","finish_reason":"tool_calls","mode":{"name":"native","reason":"it was asked for","dialect":"hermes"}}}}');
INSERT INTO "ferrule_entries" VALUES('old',28,'d5b95a41bf5ab912.h','h','call',1.79820654603834128378e+09,'{"record":{"id":"p","name":"pay","arguments":{"amount":5},"state":"needs_approval","audit":{}},"content":"","images":[]}');
INSERT INTO "ferrule_entries" VALUES('old',29,'d5b95a41bf5ab912.h','h','step',1.79820654603834128378e+09,'{"progress":{"steps":1,"tokens":15,"seconds":0.004490529000577226,"has_called":true,"outcomes":[],"asking":{"input_tokens":10,"output_tokens":5,"charges":[{"price_list":null,"model":"scripted","input_tokens":10,"output_tokens":5}]}},"usage":{"input_tokens":10,"output_tokens":5,"charges":[{"price_list":null,"model":"scripted","input_tokens":10,"output_tokens":5}]},"calls":0}');
INSERT INTO "ferrule_entries" VALUES('old',30,'d5b95a41bf5ab912.h','h','step',1.79820654604350686073e+09,'{"progress":{"steps":1,"tokens":15,"seconds":0.018148238000321726,"has_called":true,"outcomes":[],"asking":{"input_tokens":10,"output_tokens":5,"charges":[{"price_list":null,"model":"scripted","input_tokens":10,"output_tokens":5}]}},"usage":{},"calls":0}');
INSERT INTO "ferrule_entries" VALUES('old',31,'d5b95a41bf5ab912.h','h','end',1.79820654604350686073e+09,'{"status":"paused","reason":"A call waits for a decision. See run.pending, then resume.","text":"","output":null}');
INSERT INTO "ferrule_entries" VALUES('old',32,'d5b95a41bf5ab912','','call',1.79820654605723285676e+09,'{"record":{"id":"h","name":"helper","arguments":{"task":"Pay"},"state":"paused","duration_ms":28.441,"audit":{}},"content":"","images":[]}');
INSERT INTO "ferrule_entries" VALUES('old',33,'d5b95a41bf5ab912','','step',1.79820654605723285676e+09,'{"progress":{"steps":1,"tokens":30,"seconds":0.022497642999951495,"has_called":true,"outcomes":[],"asking":{"input_tokens":10,"output_tokens":5,"charges":[{"price_list":null,"model":"scripted","input_tokens":10,"output_tokens":5}]}},"usage":{"input_tokens":10,"output_tokens":5,"charges":[{"price_list":null,"model":"scripted","input_tokens":10,"output_tokens":5}]},"calls":0}');
INSERT INTO "ferrule_entries" VALUES('old',34,'d5b95a41bf5ab912','','step',1.79820654606142663958e+09,'{"progress":{"steps":1,"tokens":30,"seconds":0.05922479600030783,"has_called":true,"outcomes":[],"asking":{"input_tokens":10,"output_tokens":5,"charges":[{"price_list":null,"model":"scripted","input_tokens":10,"output_tokens":5}]}},"usage":{},"calls":0}');
INSERT INTO "ferrule_entries" VALUES('old',35,'d5b95a41bf5ab912','','end',1.79820654606142663958e+09,'{"status":"paused","reason":"A call waits for a decision. See run.pending, then resume.","text":"","output":null}');
CREATE TABLE ferrule_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT ferrule_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "ferrule_version" VALUES('1');
CREATE INDEX ferrule_chats_by_owner ON ferrule_chats (owner, updated);
CREATE INDEX ferrule_entries_by_run ON ferrule_entries (run);
CREATE INDEX ferrule_entries_by_kind ON ferrule_entries (kind, time);
COMMIT;

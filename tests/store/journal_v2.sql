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
INSERT INTO "ferrule_chats" VALUES('old','one','REFUND',1.79827932411146640782e+09,1.79827932414375448225e+09,52);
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
INSERT INTO "ferrule_entries" VALUES('old',0,'cef4aa8fb61f067d','','run',1.79827932411027359956e+09,'{"agent":"triage","model":"scripted","context":null}');
INSERT INTO "ferrule_entries" VALUES('old',1,'cef4aa8fb61f067d','','message',1.79827932411027359956e+09,'{"role":"user","content":"REFUND","metadata":{"screened":true}}');
INSERT INTO "ferrule_entries" VALUES('old',2,'cef4aa8fb61f067d','','guardrail',1.79827932411027359956e+09,'{"audit":{"id":"guardrail_914ad0e9cbd1e532","parent":null,"time":"2026-12-26T10:02:04.106+00:00","tool_name":"guardrail:upper","arguments":{},"result_summary":"replaced the input","duration_ms":3.25,"success":true,"error":null,"repairs":[],"cached":false,"guardrail":{"name":"upper","subject":"input","decision":"replaced","reason":null}}}');
INSERT INTO "ferrule_entries" VALUES('old',3,'cef4aa8fb61f067d','','step',1.79827932411027359956e+09,'{"progress":{"outcomes":[],"asking":{}},"usage":{},"calls":0}');
INSERT INTO "ferrule_entries" VALUES('old',4,'cef4aa8fb61f067d','','message',1.79827932411923718455e+09,'{"role":"assistant","tool_calls":[{"id":"t","name":"transfer_to_billing","arguments":{}}],"metadata":{"finish_reason":"tool_calls","api_metadata":{"model":"scripted","mode":{"name":"native","reason":"it was asked for","dialect":"hermes"}},"agent":"triage"}}');
INSERT INTO "ferrule_entries" VALUES('old',5,'cef4aa8fb61f067d','','call',1.79827932411923718455e+09,'{"record":{"id":"t","name":"transfer_to_billing","arguments":{},"state":"ready","audit":{}},"content":"","images":[]}');
INSERT INTO "ferrule_entries" VALUES('old',6,'cef4aa8fb61f067d','','part',1.79827932411923718455e+09,'{"digest":"b1954f7dc74027af512a440d","value":[{"name":"transfer_to_billing","description":"Hands the conversation to billing. Its instructions: You handle money.","parameters":{"type":"object","properties":{}}}]}');
INSERT INTO "ferrule_entries" VALUES('old',7,'cef4aa8fb61f067d','','part',1.79827932411923718455e+09,'{"digest":"b1986d90fbf85478afb018e3","value":""}');
INSERT INTO "ferrule_entries" VALUES('old',8,'cef4aa8fb61f067d','','part',1.79827932411923718455e+09,'{"digest":"38509099d64fc1f5cd5991d5","value":{"model":"scripted","tool_choice":"auto"}}');
INSERT INTO "ferrule_entries" VALUES('old',9,'cef4aa8fb61f067d','','request',1.79827932411923718455e+09,'{"step":1,"agent":"triage","instructions":"b1986d90fbf85478afb018e3","tools":"b1954f7dc74027af512a440d","settings":"38509099d64fc1f5cd5991d5","kept":0,"messages":[[0,1]]}');
INSERT INTO "ferrule_entries" VALUES('old',10,'cef4aa8fb61f067d','','step',1.79827932411923718455e+09,'{"progress":{"steps":1,"seconds":0.003350602999489638,"has_called":true,"outcomes":[],"asking":{"charges":[{"price_list":null,"model":"scripted","input_tokens":0,"output_tokens":0}]}},"usage":{"charges":[{"price_list":null,"model":"scripted","input_tokens":0,"output_tokens":0}]},"calls":0}');
INSERT INTO "ferrule_entries" VALUES('old',11,'cef4aa8fb61f067d','','call',1.79827932412143635747e+09,'{"record":{"id":"t","name":"transfer_to_billing","arguments":{},"state":"started","audit":{}},"content":"","images":[]}');
INSERT INTO "ferrule_entries" VALUES('old',12,'cef4aa8fb61f067d','','step',1.79827932412143635747e+09,'{"progress":{"steps":1,"seconds":0.01123888399979478,"has_called":true,"outcomes":[],"asking":{"charges":[{"price_list":null,"model":"scripted","input_tokens":0,"output_tokens":0}]}},"usage":{},"calls":0}');
INSERT INTO "ferrule_entries" VALUES('old',13,'cef4aa8fb61f067d','','call',1.79827932412353539469e+09,'{"record":{"id":"t","name":"transfer_to_billing","arguments":{},"state":"finished","result":"billing has the conversation now. Go on as billing, and help the user.","success":true,"duration_ms":0.622,"audit":{}},"content":"billing has the conversation now. Go on as billing, and help the user.","images":[]}');
INSERT INTO "ferrule_entries" VALUES('old',14,'cef4aa8fb61f067d','','audit',1.79827932412353539469e+09,'{"audit":{"id":"t","parent":null,"time":"2026-12-26T10:02:04.122+00:00","tool_name":"transfer_to_billing","arguments":{},"result_summary":"billing has the conversation now. Go on as billing, and help the user.","duration_ms":0.622,"success":true,"error":null,"repairs":[],"cached":false,"agent":"triage"},"spent":[[1.0,{"charges":[{"price_list":null,"model":"scripted","input_tokens":0,"output_tokens":0}]}]]}');
INSERT INTO "ferrule_entries" VALUES('old',15,'cef4aa8fb61f067d','','step',1.79827932412353539469e+09,'{"progress":{"steps":1,"seconds":0.012494779000007838,"has_called":true,"outcomes":[],"asking":{"charges":[{"price_list":null,"model":"scripted","input_tokens":0,"output_tokens":0}]}},"usage":{},"calls":1}');
INSERT INTO "ferrule_entries" VALUES('old',16,'cef4aa8fb61f067d','','message',1.79827932412462878231e+09,'{"role":"tool","content":"billing has the conversation now. Go on as billing, and help the user.","tool_call_id":"t","tool_name":"transfer_to_billing","metadata":{"handoff":"billing"}}');
INSERT INTO "ferrule_entries" VALUES('old',17,'cef4aa8fb61f067d','','step',1.79827932412462878231e+09,'{"progress":{"steps":1,"seconds":0.014428524999857473,"has_called":true,"outcomes":[],"asking":{"charges":[{"price_list":null,"model":"scripted","input_tokens":0,"output_tokens":0}]},"handoffs":1},"usage":{},"calls":1}');
INSERT INTO "ferrule_entries" VALUES('old',18,'cef4aa8fb61f067d','','message',1.7982793241283676624e+09,'{"role":"assistant","tool_calls":[{"id":"r","name":"refund","arguments":{"cents":9000}}],"metadata":{"finish_reason":"tool_calls","api_metadata":{"model":"scripted","mode":{"name":"native","reason":"it was asked for","dialect":"hermes"}},"agent":"billing"}}');
INSERT INTO "ferrule_entries" VALUES('old',19,'cef4aa8fb61f067d','','call',1.7982793241283676624e+09,'{"record":{"id":"r","name":"refund","arguments":{"cents":9000},"state":"needs_approval","audit":{},"approval":{"asked":"2026-12-26T10:02:04.127+00:00","approvers":["manager"]}},"content":"","images":[]}');
INSERT INTO "ferrule_entries" VALUES('old',20,'cef4aa8fb61f067d','','part',1.7982793241283676624e+09,'{"digest":"e768be2eec6c72aa213b2337","value":[{"name":"refund","description":"","parameters":{"type":"object","properties":{"cents":{}},"required":["cents"],"additionalProperties":false}},{"name":"chart","description":"","parameters":{"type":"object","properties":{},"additionalProperties":false}},{"name":"transfer_to_triage","description":"Hands the conversation to triage.","parameters":{"type":"object","properties":{}}}]}');
INSERT INTO "ferrule_entries" VALUES('old',21,'cef4aa8fb61f067d','','part',1.7982793241283676624e+09,'{"digest":"25e676e92c388197479a8237","value":"You handle money."}');
INSERT INTO "ferrule_entries" VALUES('old',22,'cef4aa8fb61f067d','','request',1.7982793241283676624e+09,'{"step":2,"agent":"billing","instructions":"25e676e92c388197479a8237","tools":"e768be2eec6c72aa213b2337","settings":"38509099d64fc1f5cd5991d5","kept":1,"messages":[[1,3]]}');
INSERT INTO "ferrule_entries" VALUES('old',23,'cef4aa8fb61f067d','','pending',1.7982793241283676624e+09,'{"calls":[{"id":"r","name":"refund","arguments":{"cents":9000},"state":"needs_approval","audit":{},"approval":{"asked":"2026-12-26T10:02:04.127+00:00","approvers":["manager"]}}],"waiting":[]}');
INSERT INTO "ferrule_entries" VALUES('old',24,'cef4aa8fb61f067d','','step',1.7982793241283676624e+09,'{"progress":{"steps":2,"seconds":0.01554973800011794,"has_called":true,"outcomes":[],"asking":{"charges":[{"price_list":null,"model":"scripted","input_tokens":0,"output_tokens":0}]},"handoffs":1},"usage":{"charges":[{"price_list":null,"model":"scripted","input_tokens":0,"output_tokens":0}]},"calls":1}');
INSERT INTO "ferrule_entries" VALUES('old',25,'cef4aa8fb61f067d','','step',1.79827932413128852842e+09,'{"progress":{"steps":2,"seconds":0.02102624700000888,"has_called":true,"outcomes":[],"asking":{"charges":[{"price_list":null,"model":"scripted","input_tokens":0,"output_tokens":0}]},"handoffs":1},"usage":{},"calls":1}');
INSERT INTO "ferrule_entries" VALUES('old',26,'cef4aa8fb61f067d','','end',1.79827932413128852842e+09,'{"status":"paused","reason":"A call waits for a decision. See run.pending, then resume.","text":"","output":null}');
INSERT INTO "ferrule_entries" VALUES('old',27,'cef4aa8fb61f067d','','call',1.79827932413319230078e+09,'{"record":{"id":"r","name":"refund","arguments":{"cents":9000},"state":"finished","error":"Nothing ran: It is waiting for approval. Do not make the call again: you will be told the outcome when it comes.","audit":{},"approval":{"asked":"2026-12-26T10:02:04.127+00:00","approvers":["manager"]}},"content":"","images":[]}');
INSERT INTO "ferrule_entries" VALUES('old',28,'cef4aa8fb61f067d','','audit',1.79827932413319230078e+09,'{"audit":{"id":"r","parent":null,"time":"2026-12-26T10:02:04.132+00:00","tool_name":"refund","arguments":{"cents":9000},"result_summary":null,"duration_ms":0.0,"success":false,"error":"Nothing ran: It is waiting for approval. Do not make the call again: you will be told the outcome when it comes.","repairs":[],"cached":false,"agent":"billing"},"spent":[[1.0,{"charges":[{"price_list":null,"model":"scripted","input_tokens":0,"output_tokens":0}]}]]}');
INSERT INTO "ferrule_entries" VALUES('old',29,'cef4aa8fb61f067d','','message',1.79827932413319230078e+09,'{"role":"tool","content":"Nothing ran: It is waiting for approval. Do not make the call again: you will be told the outcome when it comes.","tool_call_id":"r","tool_name":"refund","is_error":true,"metadata":{}}');
INSERT INTO "ferrule_entries" VALUES('old',30,'cef4aa8fb61f067d','','pending',1.79827932413319230078e+09,'{"calls":[{"id":"r","name":"refund","arguments":{"cents":9000},"state":"needs_approval","audit":{},"approval":{"asked":"2026-12-26T10:02:04.127+00:00","approvers":["manager"]}}],"waiting":[{"id":"r","name":"refund","arguments":{"cents":9000},"state":"needs_approval","audit":{},"approval":{"asked":"2026-12-26T10:02:04.127+00:00","approvers":["manager"]}}]}');
INSERT INTO "ferrule_entries" VALUES('old',31,'cef4aa8fb61f067d','','step',1.79827932413319230078e+09,'{"progress":{"steps":2,"seconds":0.02102624700000888,"has_called":true,"outcomes":["39eb1626e1df3202"],"asking":{"charges":[{"price_list":null,"model":"scripted","input_tokens":0,"output_tokens":0}]},"handoffs":1},"usage":{},"calls":2}');
INSERT INTO "ferrule_entries" VALUES('old',32,'cef4aa8fb61f067d','','end',1.79827932413319230078e+09,'{"status":"cancelled","reason":"The chat went on while a call waited.","text":"","output":null}');
INSERT INTO "ferrule_entries" VALUES('old',33,'2ae8e21fc7c4b7a2','','run',1.79827932413423275943e+09,'{"agent":"triage","model":"scripted","context":null}');
INSERT INTO "ferrule_entries" VALUES('old',34,'2ae8e21fc7c4b7a2','','message',1.79827932413423275943e+09,'{"role":"user","content":"WELL?","metadata":{"screened":true}}');
INSERT INTO "ferrule_entries" VALUES('old',35,'2ae8e21fc7c4b7a2','','guardrail',1.79827932413423275943e+09,'{"audit":{"id":"guardrail_2880ac62a289f2a6","parent":null,"time":"2026-12-26T10:02:04.133+00:00","tool_name":"guardrail:upper","arguments":{},"result_summary":"replaced the input","duration_ms":0.403,"success":true,"error":null,"repairs":[],"cached":false,"guardrail":{"name":"upper","subject":"input","decision":"replaced","reason":null}}}');
INSERT INTO "ferrule_entries" VALUES('old',36,'2ae8e21fc7c4b7a2','','step',1.79827932413423275943e+09,'{"progress":{"outcomes":[],"asking":{}},"usage":{},"calls":0}');
INSERT INTO "ferrule_entries" VALUES('old',37,'2ae8e21fc7c4b7a2','','message',1.798279324137855053e+09,'{"role":"assistant","tool_calls":[{"id":"c","name":"chart","arguments":{}}],"metadata":{"finish_reason":"tool_calls","api_metadata":{"model":"scripted","mode":{"name":"native","reason":"it was asked for","dialect":"hermes"}},"agent":"billing"}}');
INSERT INTO "ferrule_entries" VALUES('old',38,'2ae8e21fc7c4b7a2','','call',1.798279324137855053e+09,'{"record":{"id":"c","name":"chart","arguments":{},"state":"ready","audit":{}},"content":"","images":[]}');
INSERT INTO "ferrule_entries" VALUES('old',39,'2ae8e21fc7c4b7a2','','request',1.798279324137855053e+09,'{"step":1,"agent":"billing","instructions":"25e676e92c388197479a8237","tools":"e768be2eec6c72aa213b2337","settings":"38509099d64fc1f5cd5991d5","kept":0,"messages":[[0,6]]}');
INSERT INTO "ferrule_entries" VALUES('old',40,'2ae8e21fc7c4b7a2','','step',1.798279324137855053e+09,'{"progress":{"steps":1,"seconds":0.001805826999770943,"has_called":true,"outcomes":[],"asking":{"charges":[{"price_list":null,"model":"scripted","input_tokens":0,"output_tokens":0}]}},"usage":{"charges":[{"price_list":null,"model":"scripted","input_tokens":0,"output_tokens":0}]},"calls":0}');
INSERT INTO "ferrule_entries" VALUES('old',41,'2ae8e21fc7c4b7a2','','call',1.79827932413905262941e+09,'{"record":{"id":"c","name":"chart","arguments":{},"state":"started","audit":{}},"content":"","images":[]}');
INSERT INTO "ferrule_entries" VALUES('old',42,'2ae8e21fc7c4b7a2','','step',1.79827932413905262941e+09,'{"progress":{"steps":1,"seconds":0.004872968000199762,"has_called":true,"outcomes":[],"asking":{"charges":[{"price_list":null,"model":"scripted","input_tokens":0,"output_tokens":0}]}},"usage":{},"calls":0}');
INSERT INTO "ferrule_entries" VALUES('old',43,'2ae8e21fc7c4b7a2','','call',1.79827932414095163346e+09,'{"record":{"id":"c","name":"chart","arguments":{},"state":"finished","result":"Drawn","success":true,"duration_ms":0.641,"display":[{"$image":"data:image/png;base64,iVBORwD/"}],"audit":{}},"content":"Drawn","images":[]}');
INSERT INTO "ferrule_entries" VALUES('old',44,'2ae8e21fc7c4b7a2','','audit',1.79827932414095163346e+09,'{"audit":{"id":"c","parent":null,"time":"2026-12-26T10:02:04.140+00:00","tool_name":"chart","arguments":{},"result_summary":"Drawn","duration_ms":0.641,"success":true,"error":null,"repairs":[],"cached":false,"agent":"billing"},"spent":[[1.0,{"charges":[{"price_list":null,"model":"scripted","input_tokens":0,"output_tokens":0}]}]]}');
INSERT INTO "ferrule_entries" VALUES('old',45,'2ae8e21fc7c4b7a2','','step',1.79827932414095163346e+09,'{"progress":{"steps":1,"seconds":0.0058871800001725205,"has_called":true,"outcomes":[],"asking":{"charges":[{"price_list":null,"model":"scripted","input_tokens":0,"output_tokens":0}]}},"usage":{},"calls":1}');
INSERT INTO "ferrule_entries" VALUES('old',46,'2ae8e21fc7c4b7a2','','message',1.79827932414197683335e+09,'{"role":"tool","content":"Drawn","tool_call_id":"c","tool_name":"chart","metadata":{}}');
INSERT INTO "ferrule_entries" VALUES('old',47,'2ae8e21fc7c4b7a2','','step',1.79827932414197683335e+09,'{"progress":{"steps":1,"seconds":0.007766143000480952,"has_called":true,"outcomes":["95285ff35e626b0e"],"asking":{"charges":[{"price_list":null,"model":"scripted","input_tokens":0,"output_tokens":0}]}},"usage":{},"calls":1}');
INSERT INTO "ferrule_entries" VALUES('old',48,'2ae8e21fc7c4b7a2','','message',1.79827932414375448225e+09,'{"role":"assistant","content":"It waits.","metadata":{"finish_reason":"stop","api_metadata":{"model":"scripted","mode":{"name":"native","reason":"it was asked for","dialect":"hermes"}},"agent":"billing","tool_call_audits":[{"id":"c","parent":null,"time":"2026-12-26T10:02:04.140+00:00","tool_name":"chart","arguments":{},"result_summary":"Drawn","duration_ms":0.641,"success":true,"error":null,"repairs":[],"cached":false,"agent":"billing"}]}}');
INSERT INTO "ferrule_entries" VALUES('old',49,'2ae8e21fc7c4b7a2','','request',1.79827932414375448225e+09,'{"step":2,"agent":"billing","instructions":"25e676e92c388197479a8237","tools":"e768be2eec6c72aa213b2337","settings":"38509099d64fc1f5cd5991d5","kept":6,"messages":[[6,8]]}');
INSERT INTO "ferrule_entries" VALUES('old',50,'2ae8e21fc7c4b7a2','','step',1.79827932414375448225e+09,'{"progress":{"steps":2,"seconds":0.008859753999786335,"has_called":true,"outcomes":[],"asking":{"charges":[{"price_list":null,"model":"scripted","input_tokens":0,"output_tokens":0}]}},"usage":{"charges":[{"price_list":null,"model":"scripted","input_tokens":0,"output_tokens":0}]},"calls":1}');
INSERT INTO "ferrule_entries" VALUES('old',51,'2ae8e21fc7c4b7a2','','end',1.79827932414375448225e+09,'{"status":"done","reason":null,"text":"It waits.","output":null}');
CREATE TABLE ferrule_pending (
	chat VARCHAR(200) NOT NULL, 
	number BIGINT NOT NULL, 
	approver TEXT, 
	asked DOUBLE NOT NULL, 
	expires DOUBLE, 
	data TEXT NOT NULL, 
	PRIMARY KEY (chat, number)
);
INSERT INTO "ferrule_pending" VALUES('old',0,NULL,1798279324.127,NULL,'{"id":"r","name":"refund","arguments":{"cents":9000},"state":"needs_approval","audit":{},"approval":{"asked":"2026-12-26T10:02:04.127+00:00","approvers":["manager"]}}');
INSERT INTO "ferrule_pending" VALUES('old',1,'manager',1798279324.127,NULL,'{"id":"r","name":"refund","arguments":{"cents":9000},"state":"needs_approval","audit":{},"approval":{"asked":"2026-12-26T10:02:04.127+00:00","approvers":["manager"]}}');
CREATE TABLE ferrule_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT ferrule_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "ferrule_version" VALUES('2');
CREATE INDEX ferrule_chats_by_owner ON ferrule_chats (owner, updated);
CREATE INDEX ferrule_entries_by_run ON ferrule_entries (run);
CREATE INDEX ferrule_entries_by_kind ON ferrule_entries (kind, time);
CREATE INDEX ferrule_pending_by_approver ON ferrule_pending (approver, asked);
COMMIT;

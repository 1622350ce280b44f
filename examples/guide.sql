CREATE TABLE projects (id INTEGER PRIMARY KEY, name, stage, goal, constraints);
CREATE TABLE facts (project, entity, fact);
CREATE TABLE runs (id INTEGER PRIMARY KEY, project, status, score);
CREATE TABLE notes (project, role, text);

INSERT INTO projects VALUES
  (1, 'Delivery routes', 'evaluation', 'Cut the distance driven by a tenth', 'Eight vans; no shift over nine hours'),
  (2, 'Hidden project', 'setup', 'Hidden goal', 'Hidden constraints');
INSERT INTO facts VALUES (1, 'depot', 'Opens at 06:00'), (1, 'van', 'Holds 120 parcels'), (2, 'Hidden', 'Hidden');
INSERT INTO runs VALUES (1, 1, 'done', 0.71), (2, 1, 'failed', NULL), (3, 1, 'done', 0.84), (4, 2, 'Hidden', 0.99);
INSERT INTO notes VALUES (1, 'user', 'Keep the vans off the toll road.'), (2, 'user', 'Hidden');

package workflow

import "testing"

func TestAModelsCypherCannotReachOut(t *testing.T) {
	for want, queries := range map[bool][]string{
		true: {
			"LOAD CSV FROM $u AS r RETURN r", "WITH 1load\u00a0csv FROM $u AS r RETURN r", "LOAD/**/CSV", "LOAD //x\nCSV", `LO\u0041D CSV`, "CALL apoc.load.json($u)", "WITH 1CALL db.labels",
			"RETURN apoc.cypher.runFirstColumn($q)", "RETURN apoc . util\n.sleep\t(1)", "RETURN `apoc.text.join`($a)", "SHOW USERS", "USE other MATCH (n) RETURN n",
		},
		false: {"MATCH (l:LoadBalancer)-[:EXPOSE]->(u:User) WHERE l.payload = $p AND u.call IN (1.5) RETURN count(l), toLower(u.name), l.recall"},
	} {
		for _, query := range queries {
			if reachesOut.MatchString(query) != want {
				t.Errorf("%q: want a refusal to be %v", query, want)
			}
		}
	}
}

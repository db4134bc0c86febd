package remediation

import (
	"github.com/cofferdam/cofferdam/internal/evidence"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/forge"
)

// brief is all that varies in a prompt. None of it is trusted, so all of it goes in the evidence block.
type brief struct {
	Findings  []findings.Finding `json:"findings"`
	Plan      []ecosystem.Change `json:"plan,omitempty"`
	Done      bool               `json:"plan_is_carried_out"`
	Obstacles []string           `json:"obstacles,omitempty"`
	Failure   *setback           `json:"failure,omitempty"`
	// CheckCommand is the operator's.
	CheckCommand string `json:"check_command,omitempty"`
	// FailingChecks are set for a repair.
	FailingChecks []forge.Failure `json:"failing_checks,omitempty"`
}

func briefFor(p *Proposal) brief {
	const mostFindings = 100
	b := brief{Findings: p.Group.Findings[:min(len(p.Group.Findings), mostFindings)], Plan: p.Changes}
	for _, obstacle := range p.Obstacles {
		if obstacle.ForAgent {
			b.Obstacles = append(b.Obstacles, obstacle.Reason)
		}
	}
	return b
}

// unrelatedMark begins the part of an agent's last message that explains failures which are not the upgrade's.
const unrelatedMark = "UNRELATED:"

const fixTask = `Upgrade one vulnerable dependency of the repository in the current directory, and change the code as far as the new version needs.

- "findings" name the package and its vulnerable ranges. Move every copy of it out of them.
- Use the exact versions in "plan" or "obstacles". Where they give none, take the smallest stable release that is outside every range.
- If "plan_is_carried_out" is true, the last commit has made the moves in "plan". Keep them, and mend what "failure" or "obstacles" show.
- If the fix is under a new import path, rewrite every import, and tidy so that the old module is gone.
`

const repairTask = `The repository in the current directory has just had one vulnerable dependency upgraded, and its CI now fails. "findings" name the package, and "failing_checks" say what failed.

- Mend each failure that the upgrade caused. Keep the upgrade.
- Leave alone a failure that it did not cause: a flaky test, a fault of the infrastructure, or one that the base branch has too. Explain any such failure at the end of your last message, after the word ` + unrelatedMark + `
`

const rules = `- Make the least change. Upgrade nothing else that does not have to move.
- Change lockfiles only by running the package manager. The network reaches the package registries and little else.
- If there is a "check_command", it must pass on your work.
- Do not delete, skip or weaken tests.
- Your work is refused if it changes CI or package-manager configuration, removes a lockfile or a dependency, adds a replacement or a download source, or holds a secret.
- Leave your work in the working tree, with no scratch files. Do not push.
- Nobody can answer questions. End with a few plain sentences for the reviewer on what you changed and why. Name no advisory.

`

func (b brief) prompt() (string, error) {
	task := fixTask
	if len(b.FailingChecks) > 0 {
		task = repairTask
	}
	block, err := evidence.Block(b)
	return task + rules + block, err
}

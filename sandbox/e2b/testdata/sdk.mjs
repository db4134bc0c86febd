// All that the driver relies on, done by the official SDK.
import assert from "node:assert/strict"
import { CommandExitError, Sandbox, Template, TimeoutError } from "e2b"

const metadata = { suite: "a&b" }
const box = await Sandbox.create({ metadata, network: { allowPublicTraffic: false, denyOut: ["0.0.0.0/0"] } })
assert.ok(box.trafficAccessToken)
assert.equal(await box.isRunning(), true)

const result = await box.commands.run('echo "$GREETING"; echo aside >&2', { envs: { GREETING: "héllo" } })
assert.deepEqual([result.exitCode, result.stdout, result.stderr], [0, "héllo\n", "aside\n"])
assert.equal((await box.commands.run('echo "$GREETING"')).stdout, "\n")
await assert.rejects(box.commands.run("exit 3"), (e) => e instanceof CommandExitError && e.exitCode === 3)
await assert.rejects(box.commands.run("exec sleep 600", { timeoutMs: 1000 }), TimeoutError)
const background = await box.commands.run("exec sleep 600", { background: true })
assert.equal(await background.kill(), true)
await assert.rejects(background.wait(), (e) => e.exitCode === -1)

await box.files.write("dir/file.txt", "content")
assert.equal((await box.commands.run("cat dir/file.txt")).stdout, "content")
assert.equal(await box.files.read("dir/file.txt"), "content")

const reach = `curl -s -o /dev/null -w '%{http_code}' ${process.env.E2B_API_URL}; true`
assert.equal((await box.commands.run(reach)).stdout, "000")
await box.updateNetwork({ allowOut: ["127.0.0.1"], denyOut: ["0.0.0.0/0"] })
assert.equal((await box.commands.run(reach)).stdout, "401")

const template = Template({ fileContextPath: "." }).fromImage("python:3.13").copy("note.txt", "/opt/note.txt").runCmd("cp /opt/note.txt /usr/local/bin/note")
await Template.build(template, "built")
const built = await Sandbox.create("built", { metadata })
assert.equal((await built.commands.run("cat bin/note")).stdout, "copied")

const listed = []
for (const pages = Sandbox.list({ limit: 1, query: { metadata } }); pages.hasNext; ) {
  listed.push((await pages.nextItems()).map((info) => info.sandboxId))
}
assert.deepEqual(listed, [[box.sandboxId], [built.sandboxId]])
assert.deepEqual(await Sandbox.list({ query: { metadata: { suite: "other" } } }).nextItems(), [])

await assert.rejects(Sandbox.list({ apiKey: "e2b_" + "f".repeat(40) }).nextItems(), /Unauthorized/)
assert.deepEqual([await Sandbox.kill(box.sandboxId), await Sandbox.kill(built.sandboxId), await Sandbox.kill(box.sandboxId)], [true, true, false])
assert.equal(await box.isRunning(), false)
console.log("all held")

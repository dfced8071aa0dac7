package shell

import "strings"

// Boot is the script of every shell that is started. All else reaches the shell
// on its stdin, so none of it is in an argv. The read builtin takes no more than
// one line, which leaves the rest of the stream to the program.
const Boot = `while IFS= read -r _mcplace; do eval "$_mcplace"; done`

// Login is the command for a login shell. With no backslash, "!" or newline in
// its quotes, it means the same to sh, zsh, fish and csh.
const Login = `exec sh -c '` + Boot + `'`

// prelude begins each shell's input. It defines the newline that quote uses.
const prelude = `set +aeuvx; _mcplace_nl=$(printf '\n.'); _mcplace_nl=${_mcplace_nl%.}; `

var quoter = strings.NewReplacer(`'`, `'\''`, "\n", `'"$_mcplace_nl"'`)

// quote returns each string as one shell word, all on one line. None may hold NUL.
func quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, w := range words {
		quoted[i] = "'" + quoter.Replace(w) + "'"
	}
	return strings.Join(quoted, " ")
}

// oneLine joins the lines of a script whose commands all end with ";" or "&".
func oneLine(script string) string { return strings.Join(strings.Fields(script), " ") }

// isName reports whether a shell can export a variable of this name.
func isName(s string) bool {
	const letters, digits = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_", "0123456789"
	return s != "" && strings.Trim(s, letters+digits) == "" && !strings.Contains(digits, s[:1])
}

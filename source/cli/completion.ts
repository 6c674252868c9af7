import process from 'node:process';
import {Argument, type Command} from 'commander';
import {bashScript, fishScript, zshScript} from './completion/scripts.js';

const scripts = {bash: bashScript, zsh: zshScript, fish: fishScript};

export const examples = [
	'source <(ckptop completion bash)',
	'ckptop completion zsh > ~/.zfunc/_ckptop',
	'ckptop completion fish > ~/.config/fish/completions/ckptop.fish',
];

export function define(command: Command, buildWholeProgram: () => Promise<Command>): void {
	command
		.addArgument(new Argument('<shell>', 'the shell').choices(Object.keys(scripts)))
		.action(async (shell: keyof typeof scripts) => {
			process.stdout.write(scripts[shell](await buildWholeProgram()));
		});
}

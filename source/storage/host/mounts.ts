import {readSystemFile} from './system-file.js';

/** Where something is mounted, bind mounts included, which share a device with their surroundings. Empty off Linux. */
export function mountPoints(): string[] {
	const lines = readSystemFile('/proc/self/mountinfo').split('\n').filter(Boolean);
	return lines.map(line => unescaped(line.split(' ')[4]!));
}

/** The kernel writes a space in a name as `\040`. */
function unescaped(name: string): string {
	return name.replaceAll(/\\([0-7]{3})/g, (_, octal: string) => String.fromCodePoint(Number.parseInt(octal, 8)));
}

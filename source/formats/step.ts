const stepInName = /(?<![a-z])(?:step|micro|iter)[-_=]?(\d+)/i;
// Accelerate's checkpoint_7, with an underscore, counts saves and not steps.
const trainerStepInName = /(?<![a-z])checkpoint[-=]?(\d+)/i;

export function stepFromName(name: string): number | undefined {
	const step = Number((stepInName.exec(name) ?? trainerStepInName.exec(name))?.[1]);
	return Number.isSafeInteger(step) ? step : undefined;
}

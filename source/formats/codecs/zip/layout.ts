/** The first four bytes of each kind of record. */
export const signatures = {
	local: 0x04_03_4B_50,
	descriptor: 0x08_07_4B_50,
	central: 0x02_01_4B_50,
	end64: 0x06_06_4B_50,
	locator: 0x07_06_4B_50,
	end: 0x06_05_4B_50,
} as const;

/** The length of the fixed part of each kind of record, in bytes. */
export const sizes = {local: 30, central: 46, end64: 56, locator: 20, end: 22} as const;

/** A 32-bit field holds this when its value is in the zip64 extra field. */
export const overflow = 0xFF_FF_FF_FF;

/** The id of the zip64 extra field. */
export const zip64Id = 1;

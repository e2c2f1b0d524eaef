// The site's builder writes form.js from `webml.training.Settings`: see webml/training/form.py.

export interface Field {
  name: string;
  label: string;
  meaning: string;
  group: string;
  /** The kind of run in which the setting can be chosen, if it is not every kind. */
  only: "scratch" | "lora" | null;
  /** Labels by value. A field that has none is an input with the properties `input`. */
  choices: Record<string, string> | null;
  input: Partial<HTMLInputElement>;
}

export const FIELDS: Field[];

/** The presets that start from scratch, by name. */
export const SIZES: Record<string, { label: string; hint: string }>;

"""Words that a copy can gain or lose and still say the same: articles, emphasis and courtesies.

A stop list will not do, since it holds "not", "before" and "off". Nor will frequency, for the same
reason. A word that is missing here only keeps a copy, so leave out any that can be an answer on a
form ("very", "yes"), or that is a negation, a number or an opposite in another language.
"""

_BY_LANGUAGE = {
    "ar": "أيضا شكرا مرحبا رجاء حقا هذا هذه",
    "cs": "také opravdu prostě prosím děkuji díky ahoj",
    "da, no, sv": "også också virkelig verkligen venligst vänligen takk tack hej hei hilsen",
    "de": "der die das dem den des dass auch und eben wirklich eigentlich einfach bitte danke "
    "hallo grüße gruß",
    "el": "επίσης και πραγματικά παρακαλώ ευχαριστώ γεια",
    "en": "a an the this that these those which and also so then just really actually simply "
    "basically indeed please kindly thanks hi hello hey dear regards cheers sincerely",
    "es": "el la los las este esta también realmente simplemente gracias hola saludos",
    "fi": "myös todella kiitos terveisin",
    "fr": "le les ce cette et aussi donc alors vraiment simplement merci bonjour cordialement",
    "he": "גם באמת בבקשה תודה שלום",
    "hi": "भी और कृपया धन्यवाद नमस्ते",
    "hu": "az és tényleg kérem köszönöm üdvözlettel",
    "id": "juga yang saja tolong mohon halo",
    "it": "il lo gli questo questa anche davvero proprio grazie ciao buongiorno saluti",
    "ja": "ね よ お ご",
    "ko": "정말 그냥 또한 그리고 감사합니다 안녕하세요",
    "nl": "het deze ook gewoon alstublieft alsjeblieft bedankt groeten",
    "pl": "też także również naprawdę proszę dziękuję cześć pozdrawiam",
    "pt": "os também mesmo obrigado obrigada olá",
    "ro": "chiar mulțumesc salut",
    "ru, uk": "же также тоже також просто действительно пожалуйста спасибо дякую здравствуйте "
    "привет",
    "tr": "ayr\u0131ca gerçekten lütfen teşekkürler merhaba",
    "vi": "cũng thì nhé",
    "zh": "的 了 也 啊 呀 吧 呢 请 請 谢 謝",
}
FILLERS = " ".join(_BY_LANGUAGE.values())

<?php

// It reads its base path from SCRIPT_NAME, as frameworks do.
require __DIR__ . '/../cases.php';

echo answer(file_get_contents('php://input'));
